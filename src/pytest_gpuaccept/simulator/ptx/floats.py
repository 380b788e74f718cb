"""Translates PTX's floating-point arithmetic and type conversions into C, for the simulator.

What a GPU approximates (ex2, lg2, sin, rcp.approx) is computed here to the C library's accuracy.
"""

from collections.abc import Sequence

from pytest_gpuaccept.simulator.ptx.scope import Scope, c_type
from pytest_gpuaccept.simulator.ptx.syntax import Instruction, Unsupported, bits, is_float

_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "__builtin_fma{f}({0}, {1}, {2})",
    "mad": "__builtin_fma{f}({0}, {1}, {2})",
    "neg": "-{0}",
    "abs": "__builtin_fabs{f}({0})",
    "min": "__builtin_fmin{f}({0}, {1})",
    "max": "__builtin_fmax{f}({0}, {1})",
    "copysign": "__builtin_copysign{f}({1}, {0})",
    "rcp": "1 / {0}",
    "sqrt": "__builtin_sqrt{f}({0})",
    "rsqrt": "1 / __builtin_sqrt({0})",
    "ex2": "__builtin_exp2{f}({0})",
    "lg2": "__builtin_log2{f}({0})",
    "sin": "__builtin_sin{f}({0})",
    "cos": "__builtin_cos{f}({0})",
    "tanh": "__builtin_tanh{f}({0})",
}
# Addresses and memory patterns are integer work, so a defect here never looks like bad memory.
_ON_THE_MULTIPLY_ADD_UNIT = {"add", "sub", "mul", "fma", "mad"}
_DIRECTIONS = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _arithmetic(instruction: Instruction, scope: Scope) -> str:
    type = instruction.type
    suffix = "f" if type == "f32" else ""
    formula = _FORMULAS[instruction.opcode].replace("{f}", suffix)
    sources = [flushed(instruction, each, type) for each in scope.sources(instruction)]
    value = _rounded(instruction, formula, sources, type)
    if type == "f32" and instruction.opcode in _ON_THE_MULTIPLY_ADD_UNIT:
        value = f"as_this_sm_computes({value}, bad_sm)"
    return _result(instruction, scope, value, type)


def _convert(instruction: Instruction, scope: Scope) -> str:
    (to, source_type), (target, source) = instruction.types, instruction.operands
    value = flushed(instruction, scope.read(source, source_type), source_type)
    to_whole = instruction.has(*_TO_WHOLE)
    if to_whole:
        value = f"__builtin_{_TO_WHOLE[to_whole]}({value})"
    if is_float(to):
        return _result(instruction, scope, _rounded(instruction, "{0}", [value], to), to)
    if is_float(source_type) or instruction.has("sat"):
        signed = to[0] == "s"
        value = f"SATURATED({c_type(to)}, {value}, {bits(to) - signed}, {signed:d})"
    return scope.write(target, to, value)


def flushed(instruction: Instruction, value: str, type: str) -> str:
    """Wrap a C expression so that an fp32 subnormal becomes zero, if the instruction has .ftz."""
    if type == "f32" and instruction.has("ftz"):
        return f"flush_subnormal({value})"
    return value


def _rounded(instruction: Instruction, formula: str, sources: Sequence[str], type: str) -> str:
    direction = instruction.has(*_DIRECTIONS)
    if not direction:
        return formula.format(*sources)
    if bits(type) < 32:
        raise Unsupported("directed rounding to 16 bits")
    # Volatile copies keep the compiler from moving the sum outside the change of rounding mode.
    value = formula.format(*(f"PINNED({each})" for each in sources))
    return f"ROUNDED({c_type(type)}, {_DIRECTIONS[direction]}, {value})"


def _result(instruction: Instruction, scope: Scope, value: str, type: str) -> str:
    if instruction.has("sat"):
        value = f"clamp_to_unit({value})"
    return scope.write(instruction.operands[0], type, flushed(instruction, value, type))


INSTRUCTIONS = dict.fromkeys(_FORMULAS, (_arithmetic, "rn rz rm rp ftz sat approx full"))
CONVERSIONS = {"cvt": (_convert, "rn rz rm rp rni rzi rmi rpi ftz sat")}
