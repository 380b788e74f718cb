"""Classifies a packing list's columns by their headings, and its rows by their descriptions."""

import re
from functools import lru_cache
from typing import Literal

Role = Literal["gpu-serial", "node-serial", "other-serial", "serial", "gpu", "node", "description"]
Part = Literal["gpu", "node", "other"]
PartKind = Literal["NVMe drive", "drive", "RDMA adapter", "adapter"]

_LONGEST_HEADING = 60


def _any_of(words: str, stems: str) -> re.Pattern[str]:
    """Compile a pattern for any of `words` as a whole word, or any of `stems` inside a word.

    Stems serve languages that join words, such as German and Chinese.
    """
    return re.compile(rf"(?<![a-z])(?:{words})s?(?![a-z])|{stems}")


_SERIAL = _any_of(
    r"s ?n|s n o|ser (?:no|nr|num)|s[eé]rie",
    "serial|serien|序列号|序列號|序號|シリアル|製造番号|시리얼|일련|серийн",
)
_GPU = _any_of("card|carte|karte|tarjeta|module|sxm|nvidia", "gpu|graphi|grafik|accelerat|显卡")
_NODE = _any_of(
    "host|node|server|system|machine|chassis|computer|workstation|serveur|servidor|nodo|noeud|hôte",
    "hostname|nodename|servername|fqdn|rechner|knoten|主机|节点|服务器|整机|ホスト|ノード|サーバ",
)
_OTHER = _any_of(
    "cpu|processor|psu|power supply|nic|hca|hba|dpu|adapter|connect ?x|dimm|rdimm|ram|ssd|nvme|hdd"
    "|disk|drive|bmc|switch|nvswitch|bridge|cable|rail|riser|pdu|rack|carton|pallet|licen[cs]e",
    "baseboard|motherboard|mainboard",
)
_PART_KINDS: dict[PartKind, re.Pattern[str]] = {
    "NVMe drive": _any_of("nv me", "nvme"),
    "drive": _any_of("ssd|hdd|disk|drive", "festplatte"),
    "RDMA adapter": _any_of("hca|infini ?band|connect ?x|blue ?field", "mcx\\d"),
    "adapter": _any_of("nic|adapter|dpu", "网卡"),
}
# Named after a drive or an adapter, but none that is fitted.
_ACCESSORY = _any_of(
    "cable|tray|caddy|cage|backplane|bracket|riser|power|psu|switch|transceiver|licen[cs]e|spare"
    "|raid|hba|controller|enclosure|usb|external",
    "ersatz",
)
_NETWORK_CARD = re.compile(r"\b(network|ethernet|infini ?band|ib) (interface )?card")
_OWNERS: dict[Role, re.Pattern[str]] = {
    "gpu-serial": _GPU,
    "node-serial": _NODE,
    "other-serial": _OTHER,
}
_DESCRIPTION = _any_of("item|part|model|type|product|component|device", "descr|bezeichnung")
_ABOUT_A_NODE = _any_of(
    "ip|mac|address|os|qty|quantity|count|per|location|position|slot|sku|vendor|price|weight|bios"
    "|memory|status|verdict|date|note|p n",
    "型号",
)
# What a card is or comes with: "graphics adapter", "48 GB RAM", "with power cable".
_OF_A_CARD = re.compile(r"(?<=graphics )adapter|(?<=gb )ram\b|\b(with|w|incl\w*|mit) .*")
_NAMED_AFTER_CARDS = _any_of("nvswitch|bridge|licen[cs]e", "baseboard")
_QUANTITY = re.compile(r"(gpus? )?(qty|quantity|menge|anzahl|数量)( shipped| delivered)?")
_GPU_MODEL = re.compile(r"\b(?:gpu|[rg]tx|geforce|quadro|tesla|g?[ahbv][1-8]00|[al]40s?)\b")


@lru_cache(maxsize=4096)
def role_of(heading: str) -> Role | None:
    """Say what a column with this heading holds, or return None if it is of no interest."""
    if len(heading) > _LONGEST_HEADING:
        return None
    words = _words(heading)
    if "service tag" in words:
        return "node-serial"
    serial = _SERIAL.search(words)
    if serial:
        # In "GPU server S/N" the word next to S/N decides.
        owners = [
            (max(found.start() - serial.end(), serial.start() - found.end()), role)
            for role, pattern in _OWNERS.items()
            for found in pattern.finditer(words)
        ]
        return min(owners)[1] if owners else "serial"
    if _DESCRIPTION.search(words):
        return "description"
    if _ABOUT_A_NODE.search(words) or _OTHER.search(words):
        return None
    if _NODE.search(words):
        return "node"
    return "gpu" if _GPU.search(words) else None


def part_of(description: str) -> Part | None:
    """Say whether a row's description is of a GPU, a node or another part.

    A description that mentions both a server and its parts is of a node.
    """
    words = _words(description)
    if _NODE.search(re.sub(r"(server|workstation) edition", "", words)):
        return "node"
    own_words = words
    if _names_a_card(words):
        own_words = _OF_A_CARD.sub("", words)
    if _OTHER.search(own_words):
        return "other"
    if _GPU_MODEL.search(words) or _GPU.search(words):
        return "gpu"
    return None


@lru_cache(maxsize=4096)
def kind_of_part(text: str) -> PartKind | None:
    """Return the kind of drive or network adapter that a description or heading names.

    Return None if it names neither, or names an accessory such as a drive tray or a cable.
    """
    words = _words(text)
    if _ACCESSORY.search(words):
        return None
    return next((kind for kind, pattern in _PART_KINDS.items() if pattern.search(words)), None)


def may_be_a_card(description: str) -> bool:
    """Say whether a row that seems to list another part also names a GPU, and so is ambiguous."""
    words = lower_words(description)
    return _names_a_card(words) and not _NAMED_AFTER_CARDS.search(words)


def is_quantity(heading: str) -> bool:
    return bool(_QUANTITY.fullmatch(lower_words(heading)))


def _names_a_card(words: str) -> bool:
    return bool(_GPU_MODEL.search(words)) or "graphics" in words


def _words(text: str) -> str:
    """Normalise the text, and replace "network card" so that it is not taken for a GPU."""
    return _NETWORK_CARD.sub(r"\1 nic", lower_words(text))


def lower_words(text: str) -> str:
    """Return lower-case words with single spaces: "GPU_SerialNo." gives "gpu serial no"."""
    parted = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", text)
    return re.sub(r"[\W_]+", " ", parted.lower()).strip()
