"""Parses each output of `nvidia-smi -q` in a text into the XML tree that `-q -x` would give."""

import re
from collections.abc import Iterator
from functools import lru_cache
from xml.etree.ElementTree import Element, SubElement

from .messages import ADDRESS
from .outline import Outline
from .refusal import MOST_CARDS, CutOff, refuse_over

_BANNER = re.compile(r"NVSMI +LOG")
_CARD = re.compile(rf"GPU +({ADDRESS})")
_CARD_LINE = re.compile(rf"^[^\S\n]*{_CARD.pattern}[^\S\n]*$", re.M)
_MOST_LINES = 1_000_000

# Under each XML element, the tags that are not simply the label in lower case with underscores.
_TAGS = {
    "gpu": {"serial_number": "serial", "gpu_uuid": "uuid"},
    "mig_mode": {"current": "current_mig"},
    "ecc_mode": {"current": "current_ecc"},
    "pci": {
        "device_id": "pci_device_id",
        "bus_id": "pci_bus_id",
        "gpu_link_info": "pci_gpu_link_info",
        "replays_since_reset": "replay_counter",
    },
    "pci_gpu_link_info": {"pcie_generation": "pcie_gen", "link_width": "link_widths"},
    "pcie_gen": {"max": "max_link_gen", "current": "current_link_gen"},
    "link_widths": {"max": "max_link_width", "current": "current_link_width"},
    "utilization": {"gpu": "gpu_util"},
    "volatile": {"sram_uncorrectable_sec_ded": "sram_uncorrectable_secded"},
    "aggregate": {"sram_uncorrectable_sec_ded": "sram_uncorrectable_secded"},
    "retired_pages": {
        "pending_page_blacklist": "pending_blacklist",
        "pending": "pending_blacklist",
    },
    "remapped_rows": {
        "correctable_error": "remapped_row_corr",
        "uncorrectable_error": "remapped_row_unc",
        "pending": "remapped_row_pending",
        "remapping_failure_occurred": "remapped_row_failure",
    },
    "temperature": {
        "gpu_current_temp": "gpu_temp",
        "gpu_t_limit_temp": "gpu_temp_tlimit",
        "gpu_current_t_limit_temp": "gpu_temp_tlimit",
        "gpu_shutdown_temp": "gpu_temp_max_threshold",
        "gpu_slowdown_temp": "gpu_temp_slow_threshold",
        "gpu_max_operating_temp": "gpu_temp_max_gpu_threshold",
        "gpu_shutdown_t_limit_temp": "gpu_temp_max_tlimit_threshold",
        "gpu_slowdown_t_limit_temp": "gpu_temp_slow_tlimit_threshold",
        "memory_current_temp": "memory_temp",
        "memory_max_operating_temp": "gpu_temp_max_mem_threshold",
    },
    "gpu_power_readings": {"instantaneous_power_draw": "instant_power_draw"},
    "clocks": {"sm": "sm_clock", "memory": "mem_clock"},
    "max_clocks": {"sm": "sm_clock", "memory": "mem_clock"},
    "processes": {"process_id": "process_info"},
    "process_info": {"name": "process_name", "used_gpu_memory": "used_memory"},
}


def begins_a_dump(line: str) -> bool:
    return bool(_BANNER.search(line) or _CARD.fullmatch(line))


def text_dumps(text: str) -> list[Element]:
    before, *dumps = _BANNER.split(text, MOST_CARDS + 1)
    if _CARD_LINE.search(before):
        dumps.insert(0, before)
    if dumps:
        refuse_over(MOST_CARDS, len(dumps), "dumps")
        refuse_over(_MOST_LINES, text.count("\n"), "lines")
    trees = [_tree(dump) for dump in dumps]
    for tree in trees:
        _refuse_if_damaged(tree)
    return trees


def _tree(dump: str) -> Element:
    root = Element("nvidia_smi_log")
    open_sections: list[tuple[int, Element]] = []  # from the card down, each with its indent
    for indent, line in _indented_lines(dump):
        card = _CARD.fullmatch(line)
        if card:
            open_sections = [(indent, SubElement(root, "gpu", id=card[1]))]
        elif not open_sections:
            _add(root, line)
        elif _inside(open_sections[0][0], indent):
            while not _inside(open_sections[-1][0], indent):
                open_sections.pop()
            open_sections.append((indent, _add(open_sections[-1][1], line)))
        # Any other line is a prompt, another command's output, or the end of a wrapped line.
    return root


def _indented_lines(dump: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its indent, which is worked out again where a web page dropped it.

    Blank lines are left out, and so are the rows of a table that was pasted alongside.
    """
    raws = [raw for raw in dump.expandtabs(4).split("\n") if raw.rstrip()[-1:] not in ("", "|")]
    lines = [(len(raw) - len(raw.lstrip()), raw.strip()) for raw in raws]
    first_card = next((at for at, (_, line) in enumerate(lines) if _CARD.fullmatch(line)), None)
    if first_card is None or any(
        _inside(lines[first_card][0], indent) for indent, _ in lines[first_card : first_card + 4]
    ):
        yield from lines
        return
    outline = Outline()
    for _, line in lines:
        label, colon, _ = line.partition(":")
        if _CARD.fullmatch(line):
            yield 0, line
        else:
            yield 4 * outline.depth(_tag(label[:100]), has_value=bool(colon)), line


def _inside(section_indent: int, indent: int) -> bool:
    """Whether a line is indented under a section: by two spaces or more, as one may be a stray."""
    return indent >= section_indent + 2


def _add(parent: Element, line: str) -> Element:
    label, _, value = line.partition(":")
    name = _tag(label[:100])
    element = SubElement(parent, _TAGS.get(parent.tag, {}).get(name, name))
    element.text = value
    if element.tag == "process_info":
        SubElement(element, "pid").text = value
    return element


@lru_cache(maxsize=1024)
def _tag(label: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", label.lower()))


def _refuse_if_damaged(tree: Element) -> None:
    """Refuse a truncated dump. In a whole one, each card's part ends with its processes."""
    cards = tree.findall("gpu")
    if cards and any(tree.find(tag) is not None for tag in ("processes", "max_clocks")):
        raise CutOff("nvidia-smi's output begins in the middle of a card's section")
    if not cards and tree.find("timestamp") is not None and tree.find("hic_info") is None:
        raise CutOff("it stops before its first card")
    for card in cards:
        where = f"GPU {card.get('id')}"
        if len(card) == 0 or (len(card) == 1 and "product_name".startswith(card[0].tag)):
            raise CutOff(f"{where} has no readings")
        # `nvidia-smi -q -d TEMPERATURE` and the like give no name, and only the parts asked for.
        if card[0].tag.startswith("product") and not _ends_properly(card):
            raise CutOff(f"the part about {where} stops early")


def _ends_properly(card: Element) -> bool:
    processes = card.find("processes")
    if processes is None:
        return False
    if len(processes) == 0:
        return bool((processes.text or "").strip()) or processes is not card[-1]
    return bool(processes[-1].findtext("used_memory", "").strip())
