"""Translates PTX's comparisons and selections (setp, testp, selp) into C, for the simulator."""

from pytest_gpuaccept.simulator.ptx.floats import flushed
from pytest_gpuaccept.simulator.ptx.scope import Scope
from pytest_gpuaccept.simulator.ptx.syntax import Instruction, bits

# Those that end in u are also true where either side is NaN.
_RELATIONS = {
    "eq": "{0} == {1}",
    "ne": "{0} < {1} || {0} > {1}",
    **dict.fromkeys(["lt", "lo"], "{0} < {1}"),
    **dict.fromkeys(["le", "ls"], "{0} <= {1}"),
    **dict.fromkeys(["gt", "hi"], "{0} > {1}"),
    **dict.fromkeys(["ge", "hs"], "{0} >= {1}"),
    "equ": "!({0} < {1} || {0} > {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "num": "{0} == {0} && {1} == {1}",
    "nan": "{0} != {0} || {1} != {1}",
}
_CLASSES = {"finite": "isfinite", "infinite": "isinf", "notanumber": "isnan"}


def _compare(instruction: Instruction, scope: Scope) -> str:
    target, left, right = instruction.operands
    type = instruction.type
    sides = (flushed(instruction, scope.read(each, type), type) for each in (left, right))
    return scope.write(target, "pred", _RELATIONS[instruction.modifiers[0]].format(*sides))


def _classify(instruction: Instruction, scope: Scope) -> str:
    (value,) = scope.sources(instruction)
    test = f"__builtin_{_CLASSES[instruction.modifiers[0]]}({value})"
    return scope.write(instruction.operands[0], "pred", test)


def _select(instruction: Instruction, scope: Scope) -> str:
    target, chosen, other, condition = instruction.operands
    raw = f"b{bits(instruction.type)}"
    value = (
        f"{scope.read(condition, 'pred')} ? {scope.read(chosen, raw)} : {scope.read(other, raw)}"
    )
    return scope.write(target, raw, value)


INSTRUCTIONS = {
    "setp": (_compare, " ".join([*_RELATIONS, "ftz"])),
    "testp": (_classify, " ".join(_CLASSES)),
    "selp": (_select, ""),
}
