"""Parses the table that `dcgmi diag` prints, from DCGM 1 to 4."""

import re

from .dcgm import DiagResult, DiagRun

_HEADING = re.compile(r"\|\s*Diagnostic\s*\|\s*Result\s*\|")
_ROW = re.compile(r"\|([^|]{0,60})\| ?(.*)\|")
_RULE = re.compile(r"[+|][-=]{3}.*")
_STATUS = r"(Pass|Fail|Warn|Skip|Not Run)"
_OF_SOME_CARDS = re.compile(rf"{_STATUS}(?: - (?:All|GPUs?: ([\d, ]+)))?(?: Code: .*)?")
_OF_ONE_PART = re.compile(rf"([A-Za-z]+)(\d{{1,4}}): {_STATUS}")
_REMARK = re.compile(r"(Warning|Error|Info)(?:: ?(?:GPU(\d{1,4})|\w+))?")
_TRIM = re.compile(r"Successfully ran diagnostic|Running iteration \d|Passed all \d+ runs")
_DID_NOT_RUN = re.compile(r"Error: Unable to complete diagnostic.*")
_MESSAGE_WIDTH = 45  # a longer one goes on in the next row, even in the middle of a word


class DcgmTableReader:
    SIGNS = ("| Diagnostic", "|Diagnostic", "complete diagnostic")

    def __init__(self) -> None:
        self.diagnoses: list[DiagRun] = []
        self._is_open = False
        self._label = ""  # of the last row that had one
        self._test = ""
        self._of_test: list[DiagResult] = []
        self._pieces: list[str] = []  # of a message, or of the list of device ids
        self._is_whole = False  # the last line was a rule

    def take(self, raw: str) -> bool:
        line = raw.strip()
        row = _ROW.fullmatch(line)
        if _HEADING.fullmatch(line):
            self.end()
            self.diagnoses.append(DiagRun())
            self._is_open, self._label, self._of_test = True, "", []
        elif _RULE.fullmatch(line) and self._is_open:
            self._is_whole = not line.strip("+-")
        elif row and self._is_open:
            self._is_whole = False
            self._take_row(" ".join(row[1].split()), row[2])
        elif _DID_NOT_RUN.fullmatch(line):
            self.diagnoses.append(DiagRun(error=line))
        elif line:
            self.end()
            return bool(_TRIM.match(line) or re.fullmatch(r"\+-{27}\+-{48}\+", line))
        return True

    def end(self) -> None:
        """Close the table, if one is open."""
        if self._is_open:
            self._end_text()
            if not self._is_whole:
                self.diagnoses[-1].error = "Its table is cut off"
        self._is_open = self._is_whole = False

    def _take_row(self, label: str, cell: str) -> None:
        words = " ".join(cell.split())
        of_some, of_one = _OF_SOME_CARDS.fullmatch(words), _OF_ONE_PART.fullmatch(words)
        is_result = (of_some or of_one) and not _REMARK.fullmatch(label)
        if label or is_result:
            self._end_text()
            self._label = label
        if not is_result:
            self._pieces.append(cell[:_MESSAGE_WIDTH] + cell[_MESSAGE_WIDTH:].strip())
            return
        if label:
            self._test, self._of_test = label, []
        diagnosis = self.diagnoses[-1]
        if of_some:
            gpus: list[int | None] = [int(x) for x in re.findall(r"\d{1,4}", of_some[2] or "")]
            self._of_test += [diagnosis.add(self._test, x, of_some[1]) for x in gpus or [None]]
            self._of_test[-1].is_of_all = " - All" in words
        elif of_one and of_one[1] == "GPU":
            self._of_test.append(diagnosis.add(self._test, int(of_one[2]), of_one[3]))

    def _end_text(self) -> None:
        text = " ".join("".join(self._pieces).split())
        diagnosis, remark = self.diagnoses[-1], _REMARK.fullmatch(self._label)
        self._pieces = []
        if not text:
            return
        if remark and remark[1] != "Info":
            gpu = int(remark[2]) if remark[2] else None
            diagnosis.add_message(self._of_test, gpu, text)
        elif self._label == "DCGM Version":
            diagnosis.version = text
        elif self._label == "Driver Version Detected":
            diagnosis.driver_version = text
        elif self._label == "GPU Device IDs Detected":
            diagnosis.device_ids = re.findall(r"\w+", text)
