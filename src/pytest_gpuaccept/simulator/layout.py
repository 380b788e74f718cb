"""Parses the simulator's machine.h into ctypes structures, so that Python and C share a layout."""

import ctypes
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from .compiler import C_FOLDER

Part: TypeAlias = Any  # an instance of one of the header's structs

_HEADER = re.sub(r"/\*.*?\*/", "", (C_FOLDER / "machine.h").read_text("utf-8"), flags=re.S)
_FIELD = re.compile(r"\s*(?:struct )?(\w+)\s+(\w+)(?:\[(\w+)\])?\s*")
_SCALARS = {
    "bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "double": ctypes.c_double,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "uint8_t": ctypes.c_uint8,
}

DEFINES = {name: int(value) for name, value in re.findall(r"#define (\w+) \(?(-?\d+)", _HEADER)}
ABSENT = DEFINES["ABSENT"]


def _read_structs() -> dict[str, Any]:
    types: dict[str, Any] = dict(_SCALARS)
    for name, body in re.findall(r"^struct (\w+) \{(.*?);\s*\};", _HEADER, flags=re.S | re.M):
        fields = [_read_field(line, types) for line in body.split(";")]
        # With no slots, a misspelt field is an error and not a new attribute.
        types[name] = type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
    return {name: struct for name, struct in types.items() if name not in _SCALARS}


def _read_field(line: str, types: Mapping[str, Any]) -> tuple[str, Any]:
    match = _FIELD.fullmatch(line)
    if not match:
        raise ValueError(f"cannot parse this field of machine.h: {line.strip()}")
    kind, name, length = match.groups()
    if not length:
        return name, types[kind]
    return name, types[kind] * int(DEFINES.get(length, length))


STRUCTS = _read_structs()


def assign(part: Part, values: Mapping[str, Any]) -> None:
    """Set a struct's fields by name. A dict sets an inner struct; a list appends to an array."""
    for name, value in values.items():
        current = getattr(part, name)
        if isinstance(value, Mapping):
            assign(current, value)
        elif isinstance(value, list):
            free_slots = (slot for slot in current if not any(bytes(slot)))
            for item, slot in zip(value, free_slots, strict=False):
                assign(slot, item)
        elif isinstance(current, bytes):
            if isinstance(value, str):
                value = value.encode(errors="surrogateescape")
            setattr(part, name, value[: getattr(type(part), name).size - 1])
        elif value == "absent":
            setattr(part, name, ABSENT)
        else:
            setattr(part, name, value)
