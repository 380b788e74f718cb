"""Translates a whole PTX module into C for the simulator: variables, functions and their tables."""

from collections.abc import Iterable, Iterator, Mapping

from pytest_gpuaccept.simulator.ptx import comparisons, control, floats, integers, memory
from pytest_gpuaccept.simulator.ptx.scope import Scope, c_name, literal_bits
from pytest_gpuaccept.simulator.ptx.syntax import (
    Function,
    Instruction,
    Label,
    Module,
    Unsupported,
    Variable,
    bits,
    is_float,
    parse,
)

# Each table maps an opcode to its translator and to the modifiers that the translator honours.
_FOR_ANY_TYPE = {
    **comparisons.INSTRUCTIONS,
    **control.INSTRUCTIONS,
    **floats.CONVERSIONS,
    **memory.INSTRUCTIONS,
}
_FOR_FLOATS = {**_FOR_ANY_TYPE, **floats.INSTRUCTIONS}
_FOR_INTEGERS = {**_FOR_ANY_TYPE, **integers.INSTRUCTIONS}


def translate(ptx: str) -> str:
    """Translate PTX into C that includes `runtime.h`, or raise Unsupported."""
    module = parse(ptx)
    variables = [*module.variables, *(v for each in module.functions for v in each.variables)]
    in_device_memory = [each for each in variables if each.space in ("global", "const")]
    # Dynamic shared memory, of size 0 here, starts where the static variables end.
    shared, shared_bytes = _lay_out(sorted(_in("shared", variables), key=lambda v: not v.size))
    local, local_bytes = _lay_out(_in("local", variables))
    addresses = {
        **{each.name: f"(uint64_t){c_name(each.name)}" for each in in_device_memory},
        **{name: str(offset) for name, offset in shared.items()},
        **{name: f"(uint64_t)(thread->local + {offset})" for name, offset in local.items()},
    }
    lines = ['#include "runtime.h"', *map(_definition, in_device_memory)]
    lines += [f"{_signature(each)};" for each in module.functions]
    kernels, sites = [], 0
    for function in module.functions:
        scope = Scope(function, {**addresses, **_parameter_addresses(function)}, sites)
        lines += _function(scope, module)
        sites = scope.access_sites
        if function.is_kernel:
            kernels.append(_kernel_entry(scope, shared_bytes, local_bytes))
    symbols = [f'{{"{v.name}", {c_name(v.name)}, {v.size}}},' for v in in_device_memory]
    lines += ["const struct kernel module_kernels[] = {", *kernels, "{0}};"]
    lines += ["const struct symbol module_symbols[] = {", *symbols, "{0}};"]
    lines += [f"const unsigned module_access_sites = {sites};"]
    return "\n".join(lines)


def _in(space: str, variables: Iterable[Variable]) -> list[Variable]:
    return [each for each in variables if each.space == space]


def _lay_out(variables: Iterable[Variable]) -> tuple[dict[str, int], int]:
    """Return each variable's offset, and the bytes that they take together."""
    offsets, end = {}, 0
    for variable in variables:
        offsets[variable.name] = end + -end % variable.alignment
        end = offsets[variable.name] + variable.size
    return offsets, end


def _definition(variable: Variable) -> str:
    values = [literal_bits(each) or "" for each in variable.values]
    if not all(values):
        raise Unsupported(f"the initial value of {variable.name}")
    return (
        f"static _Alignas({variable.alignment}) uint{bits(variable.type)}_t "
        f"{c_name(variable.name)}[{variable.count}] = {{{', '.join(values) or 0}}};"
    )


def _parameter_addresses(function: Function) -> Mapping[str, str]:
    named = [*function.results, *function.parameters, *_in("param", function.variables)]
    addresses = {each.name: f"(uint64_t){c_name(each.name)}" for each in named}
    if function.is_kernel:
        offsets, _ = _lay_out(function.parameters)
        addresses |= {name: f"(uint64_t)(block->arguments + {at})" for name, at in offsets.items()}
    return addresses


def _signature(function: Function) -> str:
    rest = ""
    if not function.is_kernel:
        passed = function.results + function.parameters
        rest = "".join(f", uint64_t {c_name(each.name)}" for each in passed)
    return (
        f"static enum thread_state {c_name(function.name)}"
        f"(struct block *block, struct thread *thread{rest})"
    )


def _function(scope: Scope, module: Module) -> list[str]:
    body = list(_body(scope, module))
    # Every call reuses the same few names for its arguments, so each is as large as the largest.
    by_size = sorted(_in("param", scope.function.variables), key=lambda each: each.size)
    call_arguments = {each.name: each.size for each in by_size}
    lasting = []
    if scope.pauses:
        lasting = list(enumerate(scope.lasting_registers))
    return [
        f"{_signature(scope.function)} {{ ENTER();",
        *(f"uint64_t {name} = 0;" for name in scope.registers),
        *(f"_Alignas(16) char {c_name(name)}[{size}];" for name, size in call_arguments.items()),
        "if (thread->resume_at) {",
        *(f"{name} = thread->saved[{slot}];" for slot, name in lasting),
        *(f"RESUME({pause});" for pause in range(1, scope.pauses + 1)),
        "}",
        *body,
        "LEAVE(THREAD_RETURNED);",
        "paused:",
        *(f"thread->saved[{slot}] = {name};" for slot, name in lasting),
        "LEAVE(state); }",
    ]


def _body(scope: Scope, module: Module) -> Iterator[str]:
    for statement in scope.function.body:
        if isinstance(statement, Label):
            scope.labels.add(statement.name)
            scope.start_stretch()
            yield f"{c_name(statement.name)}:;"
        else:
            yield _instruction(statement, scope, module)


def _instruction(instruction: Instruction, scope: Scope, module: Module) -> str:
    defined = {each.name for each in module.functions}
    if instruction.opcode == "call" and defined.isdisjoint(instruction.operands):
        raise Unsupported(f"{instruction.text} (the function is not in this module)")
    table = _FOR_INTEGERS
    if any(map(is_float, instruction.types)):
        table = _FOR_FLOATS
    emit, honoured = table.get(instruction.opcode, (None, ""))
    if not emit or not set(instruction.modifiers) <= set(honoured.split()):
        raise Unsupported(instruction.text)
    guard = ""
    if instruction.guard:
        guard = f"if ({scope.read(instruction.guard, 'pred')}) "
    try:
        return f"cycles++; {guard}{{ {emit(instruction, scope)} }}"
    except (Unsupported, ValueError, LookupError) as error:
        raise Unsupported(f"{instruction.text} ({error})") from error


def _kernel_entry(scope: Scope, shared_bytes: int, local_bytes: int) -> str:
    function = scope.function
    offsets, argument_bytes = _lay_out(function.parameters)
    layout = "".join(f"{{{offsets[each.name]}, {each.size}}}, " for each in function.parameters)
    return (
        f'{{.name = "{function.name}", .run = {c_name(function.name)}, '
        f".parameters = (const struct parameter[]){{{layout}{{0}}}}, "
        f".argument_bytes = {argument_bytes}, .shared_bytes = {shared_bytes}, "
        f".local_bytes = {local_bytes}, .pauses = {scope.pauses}, "
        f".saved_registers = {len(scope.lasting_registers)}}},"
    )
