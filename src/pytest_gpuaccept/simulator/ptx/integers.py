"""Translates PTX's integer, bit and predicate instructions into C, for the simulator."""

from pytest_gpuaccept.simulator.ptx.scope import Scope
from pytest_gpuaccept.simulator.ptx.syntax import Instruction, Unsupported, bits

FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "div": "QUOTIENT({0}, {1})",
    "rem": "REMAINDER({0}, {1})",
    "brev": "reverse_bits({0}, {bits})",
}
_BIT_COUNTS = {"popc": "__builtin_popcountll({0})", "clz": "{bits} - bit_length({0})"}


def _formula(instruction: Instruction, scope: Scope) -> str:
    value = FORMULAS[instruction.opcode].format(
        *scope.sources(instruction), bits=bits(instruction.type)
    )
    return scope.write(instruction.operands[0], instruction.type, value)


def _count_bits(instruction: Instruction, scope: Scope) -> str:
    value = _BIT_COUNTS[instruction.opcode].format(
        *scope.sources(instruction), bits=bits(instruction.type)
    )
    return scope.write(instruction.operands[0], "u32", value)


def _find_top_bit(instruction: Instruction, scope: Scope) -> str:
    (value,) = scope.sources(instruction)
    length = f"bit_length({value} < 0 ? ~{value} : {value})"
    found = f"{length}-1"
    if instruction.has("shiftamt"):
        found = f"{bits(instruction.type)} - {length}"
    return scope.write(instruction.operands[0], "u32", f"{length} ? {found} : -1")


def _invert(instruction: Instruction, scope: Scope) -> str:
    (value,) = scope.sources(instruction)
    operator = "!" if instruction.type == "pred" else "~"
    return scope.write(instruction.operands[0], instruction.type, operator + value)


def _multiply(instruction: Instruction, scope: Scope) -> str:
    """Translate the integer instructions mul and mad (multiply and add)."""
    target, left, right, *addend = instruction.operands
    type, width = instruction.type, bits(instruction.type)
    wide = "__int128" if type[0] == "s" else "unsigned __int128"
    value = f"({wide}){scope.read(left, type)} * {scope.read(right, type)}"
    if instruction.has("hi"):
        value = f"({value} >> {width})"
    result = type
    if instruction.has("wide"):
        result = f"{type[0]}{2 * width}"
    value += "".join(f" + {scope.read(each, result)}" for each in addend)
    return scope.write(target, result, value)


def _with_carry(instruction: Instruction, scope: Scope) -> str:
    """Translate the instructions that use the carry flag: add.cc, addc, sub.cc, subc and so on."""
    width = bits(instruction.type)
    if instruction.opcode.startswith("mad") and instruction.type[0] == "s":
        raise Unsupported("a signed product with a carry")
    left, right, *addend = (scope.read(each, f"u{width}") for each in instruction.operands[1:])
    if addend:
        shift = width if instruction.has("hi") else 0
        left, right = f"(uint{width}_t)((unsigned __int128){left} * {right} >> {shift})", addend[0]
    sign = "-" if instruction.opcode.startswith("sub") else "+"
    total = f"(unsigned __int128){left} {sign} {right}"
    if instruction.opcode.endswith("c"):
        total += f" {sign} carry"
    code = f"unsigned __int128 sum = {total};"
    if instruction.has("cc"):
        code += f"carry = sum >> {width} & 1;"
    return code + scope.write(instruction.operands[0], instruction.type, "sum")


def _shift(instruction: Instruction, scope: Scope) -> str:
    target, source, distance = instruction.operands
    type, width = instruction.type, bits(instruction.type)
    value, by = scope.read(source, type), scope.read(distance, "u32")
    # C leaves a shift by the whole width undefined; PTX shifts everything out.
    emptied = "0"
    if type[0] == "s":
        emptied = f"{value} >> {width - 1}"
    operator = "<<" if instruction.opcode == "shl" else ">>"
    return scope.write(target, type, f"{by} < {width} ? {value} {operator} {by} : {emptied}")


def _funnel_shift(instruction: Instruction, scope: Scope) -> str:
    low, high, distance = scope.sources(instruction)
    by = f"({distance} < 32 ? {distance} : 32)"
    if instruction.has("wrap"):
        by = f"({distance} & 31)"
    pair = f"((uint64_t){high} << 32 | {low})"
    value = f"{pair} >> {by}"
    if instruction.has("l"):
        value = f"{pair} << {by} >> 32"
    return scope.write(instruction.operands[0], "b32", value)


def _bit_field(instruction: Instruction, scope: Scope) -> str:
    target, *values, start, length = instruction.operands
    type = instruction.type
    arguments = [scope.read(each, type) for each in values]
    arguments += [scope.read(start, "u8"), scope.read(length, "u8")]
    if instruction.opcode == "bfi":
        return scope.write(target, type, f"insert_field({', '.join(arguments)})")
    return scope.write(target, type, f"extract_field({', '.join(arguments)}, {type[0] == 's':d})")


def _call_helper(instruction: Instruction, scope: Scope) -> str:
    helper = {"prmt": "permute_bytes", "lop3": "look_up_bits"}[instruction.opcode]
    value = f"{helper}({', '.join(scope.sources(instruction))})"
    return scope.write(instruction.operands[0], "b32", value)


def _with_or_without_carry(instruction: Instruction, scope: Scope) -> str:
    if instruction.has("cc"):
        return _with_carry(instruction, scope)
    if instruction.opcode == "mad":
        return _multiply(instruction, scope)
    return _formula(instruction, scope)


INSTRUCTIONS = {
    **dict.fromkeys(FORMULAS, (_formula, "")),
    **dict.fromkeys(_BIT_COUNTS, (_count_bits, "")),
    **dict.fromkeys(["add", "sub", "mad"], (_with_or_without_carry, "cc lo hi wide")),
    **dict.fromkeys(["addc", "subc", "madc"], (_with_carry, "cc lo hi")),
    **dict.fromkeys(["shl", "shr"], (_shift, "")),
    **dict.fromkeys(["bfe", "bfi"], (_bit_field, "")),
    **dict.fromkeys(["prmt", "lop3"], (_call_helper, "")),
    "mul": (_multiply, "lo hi wide"),
    "not": (_invert, ""),
    "bfind": (_find_top_bit, "shiftamt"),
    "shf": (_funnel_shift, "l r wrap clamp"),
}
