"""Tracks the names in one PTX function, and writes its operands in C, for the simulator.

Every register is a uint64_t that holds raw bits, and each instruction says how to read them.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_gpuaccept.simulator.ptx.syntax import Function, Instruction, Unsupported, bits, is_float

_SPECIAL_REGISTERS = {
    **{f"%tid.{axis}": f"thread->index.{axis}" for axis in "xyz"},
    **{f"%ntid.{axis}": f"block->size.{axis}" for axis in "xyz"},
    **{f"%ctaid.{axis}": f"block->index.{axis}" for axis in "xyz"},
    **{f"%nctaid.{axis}": f"block->grid.{axis}" for axis in "xyz"},
    "%laneid": "thread->lane",
    "%lanemask_lt": "((1u << thread->lane) - 1)",
    "%smid": "block->sm",
    "%nsmid": "block->sm_count",
    "%dynamic_smem_size": "block->dynamic_shared_bytes",
    "%clock": "cycles",
    "%clock64": "cycles",
    "WARP_SZ": "WARP_SIZE",
}


def c_name(name: str) -> str:
    return "ptx_" + name.replace("%", "r_").replace("$", "_S")


def c_type(type: str) -> str:
    if is_float(type):
        return "double" if type == "f64" else "float"
    if type == "pred":
        return "bool"
    if type[0] == "s":
        return f"int{bits(type)}_t"
    return f"uint{bits(type)}_t"


def literal_bits(operand: str) -> str | None:
    """Return a PTX constant's bits as a C literal, or None if the operand is no constant."""
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", operand):
        return f"0x{operand[2:]}ULL"
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|\d+)U?", operand):
        return f"{operand.rstrip('U')}ULL"
    return None


@dataclass
class Scope:
    """Tracks one PTX function's registers, labels and pauses while it is translated to C.

    A pause is a point, such as a barrier, at which a simulated thread waits for the others.
    """

    function: Function
    addresses: Mapping[str, str]
    """For each variable, C for its address in its own state space."""
    access_sites: int
    """Memory instructions in the module so far. Each remembers the allocation that it last used."""
    pauses: int = 0
    labels: set[str] = field(default_factory=set)
    _stretch: int = 0
    _stretches_of: dict[str, set[int]] = field(default_factory=dict)

    def read(self, operand: str, type: str) -> str:
        if operand.startswith("!"):
            return f"!{self.read(operand[1:], type)}"
        raw = self._bits_of(operand)
        if is_float(type):
            return f"from_{type}({raw})"
        return f"(({c_type(type)}){raw})"

    def write(self, operand: str, type: str, value: str) -> str:
        if operand == "_":
            return ""
        if is_float(type):
            return f"{self._register(operand)} = to_{type}({value});"
        return f"{self._register(operand)} = ({c_type(type)})({value});"

    def sources(self, instruction: Instruction) -> list[str]:
        return [self.read(each, instruction.type) for each in instruction.operands[1:]]

    def pause(self, reason: str) -> str:
        """Return a C statement that suspends this simulated thread, so that others can catch up.

        `reason` names the state in which it waits: at a barrier, or for its warp.
        """
        if not self.function.is_kernel:
            raise Unsupported("threads that wait for each other inside a called function")
        self.pauses += 1
        self.start_stretch()
        return f"PAUSE({self.pauses}, {reason});"

    def start_stretch(self) -> None:
        """Begin a new basic block: a place where a thread can enter by a jump or after a pause."""
        self._stretch += 1

    @property
    def registers(self) -> list[str]:
        return list(self._stretches_of)

    @property
    def lasting_registers(self) -> list[str]:
        """The registers to save while a thread is paused: those used in several basic blocks."""
        return [name for name, used_in in self._stretches_of.items() if len(used_in) > 1]

    def _bits_of(self, operand: str) -> str:
        known = _SPECIAL_REGISTERS.get(operand) or self.addresses.get(operand)
        return known or literal_bits(operand) or self._register(operand)

    def _register(self, operand: str) -> str:
        if operand not in self.function.registers:
            raise Unsupported(f"the operand {operand}")
        self._stretches_of.setdefault(c_name(operand), set()).add(self._stretch)
        return c_name(operand)
