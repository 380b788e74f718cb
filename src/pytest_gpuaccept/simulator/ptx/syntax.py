"""Parses PTX text into variables, functions and instructions, for the simulator."""

import re
from collections.abc import Iterator
from dataclasses import dataclass


class Unsupported(Exception):
    """Raised for PTX that the simulator cannot translate. A guess could give a false pass."""


@dataclass(frozen=True)
class Variable:
    space: str
    name: str
    type: str
    count: int
    """Elements; 0 for dynamic shared memory, whose size the launch gives."""
    alignment: int
    values: tuple[str, ...]

    @property
    def size(self) -> int:
        return self.count * bits(self.type) // 8


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Instruction:
    text: str
    guard: str | None
    opcode: str
    types: tuple[str, ...]
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]

    @property
    def type(self) -> str:
        return self.types[-1]

    def has(self, *modifiers: str) -> str | None:
        """Return the first of these modifiers, such as "hi", that the instruction has, or None."""
        return next((each for each in modifiers if each in self.modifiers), None)


@dataclass(frozen=True)
class Function:
    name: str
    is_kernel: bool
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    variables: tuple[Variable, ...]
    registers: frozenset[str]
    body: tuple[Label | Instruction, ...]


@dataclass(frozen=True)
class Module:
    variables: tuple[Variable, ...]
    functions: tuple[Function, ...]


_TYPE = re.compile(r"[bus](?:8|16|32|64)|f(?:16|32|64)|bf16|pred")
_NOISE = re.compile(r"//.*|^\s*\.(?:version|target|address_size|file|loc|pragma)\b.*", re.M)
_FUNCTION = re.compile(
    r"\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"(?:\((?P<parameters>[^)]*)\))?[^{;]*(?P<opening>[{;])"
)
_VARIABLE = re.compile(
    r"\.(?P<space>global|const|shared|local|param)\s+(?:\.align\s+(?P<alignment>\d+)\s+)?"
    r"\.(?P<type>\w+)\s+(?:\.(?:ptr|global|align\s+\d+)\s+)*(?P<name>[\w$]+)"
    r"(?:\[(?P<count>\d*)\])?\s*(?:=(?P<values>[^;]*))?"
)
_INSTRUCTION = re.compile(r"(?:@(?P<guard>\S+)\s+)?(?P<name>[\w.:]+)\s*(?P<operands>.*)", re.S)
_LABEL = re.compile(r"([\w$]+):(?=\s)")


def bits(type: str) -> int:
    return 1 if type == "pred" else int(type.lstrip("bfsu"))


def is_float(type: str) -> bool:
    return "f" in type


def elements(operand: str) -> list[str]:
    """Split `{a, b}` or `(a, b)` into its parts. A plain operand is its own only part."""
    return [part.strip() for part in operand.strip("{}() \t\n").split(",") if part.strip()]


def parse(ptx: str) -> Module:
    rest = _NOISE.sub("", ptx.rstrip("\0"))
    outside, functions = "", []
    while True:
        header = _FUNCTION.search(rest)
        if not header:
            break
        outside += rest[: header.start()]
        end = header.end()
        if header["opening"] == "{":
            end = _closing_brace(rest, end)
            functions.append(_function(header, rest[header.end() : end - 1]))
        rest = rest[end:]
    return Module(_variables(outside + rest), tuple(functions))


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        if brace[0] == "{":
            depth += 1
        else:
            depth -= 1
        if depth == 0:
            return brace.end()
    raise Unsupported("a function that never ends")


def _function(header: re.Match[str], text: str) -> Function:
    variables: list[Variable] = []
    registers: set[str] = set()
    body: list[Label | Instruction] = []
    for statement in _statements(text):
        if statement.startswith(".reg"):
            registers.update(_registers(statement))
        elif statement.startswith(".") and _VARIABLE.search(statement):
            variables += _variables(statement)
        elif statement.endswith(":"):
            body.append(Label(statement[:-1]))
        else:
            body.append(_instruction(statement))
    return Function(
        name=header["name"],
        is_kernel=header["kind"] == "entry",
        results=_variables(header["results"] or ""),
        parameters=_variables(header["parameters"] or ""),
        variables=tuple(variables),
        registers=frozenset(registers),
        body=tuple(body),
    )


def _statements(text: str) -> Iterator[str]:
    # Inner braces only scope temporaries, which are written before they are read.
    for statement in _LABEL.sub(r"\1:;", text).split(";"):
        words = statement.lstrip("{} \t\r\n").split()
        if words:
            yield " ".join(words)


def _registers(declaration: str) -> Iterator[str]:
    names = re.sub(r"\.\w+", "", declaration)
    for name, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?", names):
        if count:
            yield from (f"{name}{number}" for number in range(int(count)))
        else:
            yield name


def _variables(text: str) -> tuple[Variable, ...]:
    return tuple(map(_variable, _VARIABLE.finditer(text)))


def _variable(found: re.Match[str]) -> Variable:
    count = 1
    if found["count"] is not None:  # an array, whose length may be left out
        count = int(found["count"] or 0)
    return Variable(
        space=found["space"],
        name=found["name"],
        type=found["type"],
        count=count,
        alignment=int(found["alignment"] or bits(found["type"]) // 8),
        values=tuple(elements(found["values"] or "")),
    )


def _instruction(statement: str) -> Instruction:
    found = _INSTRUCTION.fullmatch(statement)
    if not found:
        raise Unsupported(statement)
    opcode, *suffixes = found["name"].split(".")
    operands = re.findall(r"\s*(\{[^}]*\}|\([^)]*\)|[^,]+)", found["operands"])
    return Instruction(
        text=statement,
        guard=found["guard"],
        opcode=opcode,
        types=tuple(each for each in suffixes if _TYPE.fullmatch(each)),
        modifiers=tuple(each for each in suffixes if not _TYPE.fullmatch(each)),
        operands=tuple(operand.strip() for operand in operands),
    )
