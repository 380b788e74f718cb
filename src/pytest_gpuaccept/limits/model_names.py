"""Model names as people write them, matched word by word in any order."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_WORD = re.compile(
    r"""NVIDIA|GEFORCE|TESLA|QUADRO|TITAN|RTX|GTX|PRO|SUPER|TI|ADA|PCIE|NVL|MAXQ|SXM\d?(?!\d)
      | HBM\d?E?|GDDR\dX?
      | (?:G[HBPV]|[ABHLPTV])\d+(?:[SG]\b)?    # a chip: GH200, A100, L40S, A10G
      | \d{1,3}\ ?G(?:I?B)?\b                  # a memory size
      | \d+ | [^\W\d_]+""",
    re.VERBOSE,
)
_SIZE = re.compile(r"(\d+) ?G(?:I?B)?")
_SHORTHAND = {"S": "SUPER", "WS": "WORKSTATION"}
_NOISE = frozenset({"NVIDIA", "GEFORCE", "TESLA", "GPU", "GRAPHICS", "CARD", "TENSOR", "CORE"})
_MEMORY_TYPE = re.compile(r"HBM|GDDR")
# Words of a name that people leave out. Those that make another card (Ti, SUPER, D) are not here.
_OFTEN_LEFT_OUT = re.compile(
    r"[RG]TX|QUADRO|PRO|ADA|GENERATION|BLACKWELL|PASCAL|EDITION|WORKSTATION|SERVER"
    r"|PCIE|SXM\d|NVL|AC|HBM.*|\d+GB"
)


class Form(NamedTuple):
    """The sets of words by which a user's text is matched to one board's name.

    `whole` is every word of the name. The text must hold all of `needed`, and may hold only words
    in `allowed`, which adds the board's memory size and socket to the name.
    """

    whole: frozenset[str]
    needed: frozenset[str]
    allowed: frozenset[str]

    @classmethod
    def of(cls, name: str, vram_gib: int, socket: str) -> "Form":
        whole = frozenset(_words(name))
        needed = frozenset(word for word in whole if not _OFTEN_LEFT_OUT.fullmatch(word))
        if needed == {"TITAN"}:
            needed = whole
        return cls(whole, needed, whole | {f"{vram_gib}GB", socket, socket.rstrip("23456")})


def matching(text: str, forms: Sequence[Form]) -> list[int]:
    """Return the indexes in `forms` of the boards that a model name typed by a user could mean.

    If it is some board's complete name, boards that it matches only in part are left out.
    """
    said = frozenset(_words(text))
    telling = {word for word in said if not _MEMORY_TYPE.match(word)}
    fitting = [n for n, form in enumerate(forms) if form.needed <= telling <= form.allowed]
    # "H200" is a whole name, so it does not mean the H200 NVL. Nor does "H200 141GB".
    sized = {word for word in said if _SIZE.fullmatch(word)}
    exact = [n for n in fitting if forms[n].whole == said]
    return exact or [n for n in fitting if forms[n].whole == telling - sized] or fitting


def nearest(text: str, names: Sequence[str]) -> list[str]:
    """Return the names that are spelt most like the text, to suggest them."""
    by_words = {" ".join(_words(name)): name for name in names}
    close = difflib.get_close_matches(" ".join(_words(text[:200])), by_words, cutoff=0.5)
    return [by_words[words] for words in close]


def stated_vram_gib(text: str) -> int | None:
    """Return the memory size that a name such as "RTX 3060 12GB" states, if it states one."""
    sizes = (_SIZE.fullmatch(word) for word in _words(text))
    return next((int(size[1]) for size in sizes if size), None)


def _words(text: str) -> list[str]:
    """Split a model's name into normalised upper-case words, without those such as NVIDIA."""
    upper = unicodedata.normalize("NFKC", text.replace("™", " ")).upper()
    upper = re.sub(r"\b(PCI|MAX)\W?([EQ])\b", r"\1\2", re.sub(r"[\W_]+", " ", upper))
    words = (_SHORTHAND.get(word, word) for word in _WORD.findall(upper))
    return [_with_size_in_gb(word) for word in words if word not in _NOISE]


def _with_size_in_gb(word: str) -> str:
    size = _SIZE.fullmatch(word)
    return f"{size[1]}GB" if size else word
