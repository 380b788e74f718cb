"""Translates PTX's branches, calls, barriers and warp instructions into C, for the simulator."""

from pytest_gpuaccept.simulator.ptx.scope import Scope, c_name
from pytest_gpuaccept.simulator.ptx.syntax import Instruction, Unsupported, elements

_BARRIER_RESULTS = {
    "popc": "block->barrier_votes",
    "and": "block->barrier_votes == block->barrier_arrivals",
    "or": "block->barrier_votes != 0",
}
_VOTE_RESULTS = {
    "ballot": "lanes_offering(block, 1)",
    "any": "lanes_offering(block, 1) != 0",
    "all": "lanes_offering(block, 0) == 0",
    "uni": "!lanes_offering(block, 0) || !lanes_offering(block, 1)",
}
_SHUFFLES = ("up", "down", "bfly", "idx")


def _branch(instruction: Instruction, scope: Scope) -> str:
    (label,) = instruction.operands
    jump = f"goto {c_name(label)};"
    if label in scope.labels:  # a jump backwards, so a loop
        return f"CHECK_WATCHDOG();{jump}"
    return jump


def _call(instruction: Instruction, scope: Scope) -> str:
    (callee,) = (each for each in instruction.operands if not each.startswith("("))
    if callee == scope.function.name:
        raise Unsupported("recursion")
    lists = [each for each in instruction.operands if each != callee]
    arguments = "".join(f", {scope.addresses[name]}" for each in lists for name in elements(each))
    return f"CALL({c_name(callee)}(block, thread{arguments}));"


def _leave(instruction: Instruction, scope: Scope) -> str:
    status = {"ret": "RETURNED", "exit": "EXITED", "trap": "TRAPPED"}[instruction.opcode]
    return f"LEAVE(THREAD_{status});"


def _fence(instruction: Instruction, scope: Scope) -> str:
    """Translate a memory fence to no code, since only one simulated thread runs at a time."""
    return ""


def _sleep(instruction: Instruction, scope: Scope) -> str:
    return f"cycles += {scope.read(instruction.operands[0], 'u32')} * block->cycles_per_ns;"


def _barrier(instruction: Instruction, scope: Scope) -> str:
    if instruction.has("warp"):
        return _meet_warp(scope, instruction.operands[0], "0")
    if not instruction.has("red"):
        (_number,) = instruction.operands
        return scope.pause("THREAD_AT_BARRIER")
    target, _number, vote = instruction.operands
    return (
        f"thread->offer = {scope.read(vote, 'pred')};"
        + scope.pause("THREAD_AT_BARRIER")
        + scope.write(target, instruction.type, _BARRIER_RESULTS[instruction.modifiers[-1]])
    )


def _meet_warp(scope: Scope, members: str, offer: str) -> str:
    return (
        f"thread->members = {scope.read(members, 'b32')}; thread->offer = {offer};"
        + scope.pause("THREAD_AT_WARP")
    )


def _shuffle(instruction: Instruction, scope: Scope) -> str:
    targets, value, lane, bounds, members = instruction.operands
    target, _, in_range = targets.partition("|")
    mode = f"SHUFFLE_{instruction.modifiers[-1].upper()}"
    return (
        _meet_warp(scope, members, scope.read(value, "b32"))
        + f"int source = shuffle_source({mode}, thread->lane, "
        + f"{scope.read(lane, 'b32')}, {scope.read(bounds, 'b32')});"
        + scope.write(target, "b32", "offer_of(block, source < 0 ? thread->lane : source)")
        + scope.write(in_range or "_", "pred", "source >= 0")
    )


def _vote(instruction: Instruction, scope: Scope) -> str:
    target, vote, members = instruction.operands
    result = _VOTE_RESULTS[instruction.has(*_VOTE_RESULTS) or ""]
    meeting = _meet_warp(scope, members, scope.read(vote, "pred"))
    return meeting + scope.write(target, instruction.type, result)


def _active_mask(instruction: Instruction, scope: Scope) -> str:
    meeting = _meet_warp(scope, "0", "0")
    return meeting + scope.write(instruction.operands[0], "b32", "block->lanes_met")


INSTRUCTIONS = {
    **dict.fromkeys(["ret", "exit", "trap"], (_leave, "uni")),
    **dict.fromkeys(["membar", "fence"], (_fence, "cta gl gpu sys sc acq_rel")),
    **dict.fromkeys(["bar", "barrier"], (_barrier, "cta sync aligned warp red popc and or")),
    "bra": (_branch, "uni"),
    "call": (_call, "uni"),
    "nanosleep": (_sleep, ""),
    "shfl": (_shuffle, " ".join(["sync", *_SHUFFLES])),
    "vote": (_vote, " ".join(["sync", *_VOTE_RESULTS])),
    "activemask": (_active_mask, ""),
}
