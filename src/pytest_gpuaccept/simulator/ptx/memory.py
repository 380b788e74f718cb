"""Translates PTX's moves, loads, stores and atomics into C, for the simulator.

Atomics need no lock, since only one simulated thread runs at a time.
"""

from pytest_gpuaccept.simulator.ptx import integers
from pytest_gpuaccept.simulator.ptx.scope import Scope, c_type
from pytest_gpuaccept.simulator.ptx.syntax import Instruction, bits, elements, is_float

_SPACES = "global const shared local param"
_ORDERING = "volatile relaxed acquire release acq_rel weak cta gpu sys"
_CACHING = "nc ca cg cs lu cv wb wt"
_ATOMICS = {
    **{name: integers.FORMULAS[name] for name in ("add", "min", "max", "and", "or", "xor")},
    "exch": "{1}",
    "cas": "{0} == {1} ? {2} : {0}",
    "inc": "{0} >= {1} ? 0 : {0} + 1",
    "dec": "{0} == 0 || {0} > {1} ? {1} : {0} - 1",
}


def _raw(type: str) -> str:
    """Return the PTX type to copy a value as: for a float, raw bits, to keep a NaN's payload."""
    return f"b{bits(type)}" if is_float(type) else type


def _cell(instruction: Instruction, scope: Scope, operand: str, type: str, count: int = 1) -> str:
    """Return C that declares `cell`, a checked pointer to `count` values at the operand."""
    base, _, offset = operand.strip("[]").replace(" ", "").partition("+")
    address = f"{scope.read(base, 'u64')} + {offset or 0}"
    size = count * bits(type) // 8
    if instruction.has("param"):
        pointer = f"({address})"
    elif instruction.has("shared"):
        pointer = f"SHARED_CELL({address}, {size})"
    else:
        pointer = f"CELL({scope.access_sites}, {address}, {size})"
        scope.access_sites += 1
    return f"{c_type(type)} *cell = (void *){pointer};"


def _load(instruction: Instruction, scope: Scope) -> str:
    targets, type = elements(instruction.operands[0]), _raw(instruction.type)
    cell = _cell(instruction, scope, instruction.operands[1], type, len(targets))
    return cell + "".join(scope.write(each, type, f"cell[{i}]") for i, each in enumerate(targets))


def _store(instruction: Instruction, scope: Scope) -> str:
    values, type = elements(instruction.operands[1]), _raw(instruction.type)
    cell = _cell(instruction, scope, instruction.operands[0], type, len(values))
    return cell + "".join(f"cell[{i}] = {scope.read(each, type)};" for i, each in enumerate(values))


def _atomic(instruction: Instruction, scope: Scope) -> str:
    operands = instruction.operands
    if instruction.opcode == "red":  # as atom, but the old value is discarded
        operands = ("_", *operands)
    target, address, *values = operands
    type = instruction.type
    formula = _ATOMICS[instruction.has(*_ATOMICS) or ""]
    new = formula.format("old", *(scope.read(each, type) for each in values))
    decode = encode = ""
    if is_float(type):
        decode, encode = f"from_{type}", f"to_{type}"
    return (
        _cell(instruction, scope, address, _raw(type))
        + f"{c_type(type)} old = {decode}(*cell); *cell = {encode}({new});"
        + scope.write(target, type, "old")
    )


def _move(instruction: Instruction, scope: Scope) -> str:
    """Translate mov, which copies a value, packs several into one, or unpacks one into several."""
    targets, sources = map(elements, instruction.operands)
    type = _raw(instruction.type)
    if len(targets) == len(sources) == 1:
        return scope.write(targets[0], type, scope.read(sources[0], type))
    width_in, width_out = bits(type) // len(sources), bits(type) // len(targets)
    packed = " | ".join(
        f"(uint64_t){scope.read(each, f'b{width_in}')} << {i * width_in}"
        for i, each in enumerate(sources)
    )
    return f"uint64_t packed = {packed};" + "".join(
        scope.write(each, f"b{width_out}", f"packed >> {i * width_out}")
        for i, each in enumerate(targets)
    )


def _convert_address(instruction: Instruction, scope: Scope) -> str:
    """Translate cvta, which converts addresses. Only shared memory's, being offsets, change."""
    (address,) = scope.sources(instruction)
    if instruction.has("shared"):
        sign = "-" if instruction.has("to") else "+"
        address += f" {sign} (uint64_t)block->shared"
    return scope.write(instruction.operands[0], instruction.type, address)


_ACCESS = f"{_SPACES} {_ORDERING} {_CACHING} v2 v4"
INSTRUCTIONS = {
    **dict.fromkeys(["ld", "ldu"], (_load, _ACCESS)),
    **dict.fromkeys(["atom", "red"], (_atomic, " ".join([_SPACES, _ORDERING, *_ATOMICS]))),
    "st": (_store, _ACCESS),
    "mov": (_move, ""),
    "cvta": (_convert_address, f"{_SPACES} to"),
}
