"""Reads from a test's markers and fixtures which card, soak and loads it needs."""

import re
from dataclasses import dataclass
from functools import cache

import pytest

MARKERS = (
    "gpu: with -m, also selects each test that takes a GPU fixture or has gpu_needs.",
    'gpu_tier(tier): "gate", "standard" (the default) or "soak"; it also orders the tests.',
    "gpu_needs(count=, vram_gib=, capability=, idle=): skip where the cards fall short of this. "
    "idle=False lets a test that launches nothing itself run beside someone else's work.",
)
_SCOPE_NODES: dict[str, type[pytest.Item | pytest.Collector]] = {
    "function": pytest.Function,
    "class": pytest.Class,
    "module": pytest.Module,
    "package": pytest.Package,
    "session": pytest.Session,
}
CHOSEN_GPU = pytest.StashKey[int]()  # for a test that takes any_gpu


@dataclass(frozen=True)
class CardParameter:
    """The parameter of our `gpu` fixture: NVML's index, or None where there is no card."""

    index: int | None


card_parameter = cache(CardParameter)  # pytest 8.2 reuses a fixture only for the very same object


def uses_our_soak(item: pytest.Item) -> bool:
    return "_gpuaccept_soak" in getattr(item, "fixturenames", ())


def uses_own_soak(item: pytest.Item) -> bool:
    return "_gpuaccept_own_soak" in getattr(item, "fixturenames", ())


def uses_soak(item: pytest.Item) -> bool:
    return uses_our_soak(item) or uses_own_soak(item)


def soaks_of(item: pytest.Item) -> set[object]:
    """Return a key for each soak that a test needs. Tests that share a soak get the same key."""
    soaks: set[object] = set()
    if uses_our_soak(item):
        soaks.add("the shipped loads")
    if not isinstance(item, pytest.Function) or not uses_own_soak(item):
        return soaks
    # `_fixtureinfo` is private: nothing public tells which fixture asks for which.
    fixtures = item._fixtureinfo
    if "soak_with" in fixtures.argnames:
        soaks.add(item)
    parameters = getattr(item, "callspec", None)
    for name, (*_, fixture) in fixtures.name2fixturedefs.items():
        if "soak_with" in fixture.argnames:
            owner = item.getparent(_SCOPE_NODES[fixture.scope]) or item
            soaks.add((name, owner, parameters and parameters.indices.get(name)))
    return soaks


def needs_gpu(item: pytest.Item) -> bool:
    uses_fixture = "_gpuaccept_session" in getattr(item, "fixturenames", ())
    return uses_fixture or item.get_closest_marker("gpu_needs") is not None


def needs_idle_cards(item: pytest.Item) -> bool:
    """Say whether a test needs its cards idle: true unless it has `gpu_needs(idle=False)`."""
    for marker in item.iter_markers("gpu_needs"):
        if "idle" in marker.kwargs:
            return bool(marker.kwargs["idle"])
    return True


def gpu_of(item: pytest.Item) -> int | None:
    """Return NVML's index of the card that this test is about, or None if it has no one card."""
    callspec = getattr(item, "callspec", None)
    parameter = callspec.params.get("gpu") if callspec else None
    if isinstance(parameter, CardParameter):
        return parameter.index
    return item.stash.get(CHOSEN_GPU, None)


def uses(item: pytest.Item, fixture: str) -> bool:
    """Say whether a test uses our fixture of this name, and not a project's own."""
    return f"_gpuaccept_{fixture}" in getattr(item, "fixturenames", ())


def may_train(item: pytest.Item) -> bool:
    """Say whether the test may train ResNet-50, judging by names in its code and its fixtures'."""
    if not isinstance(item, pytest.Function) or uses_our_soak(item):
        return uses_our_soak(item)
    fixtures = [x[-1].func for x in item._fixtureinfo.name2fixturedefs.values()]
    codes = [x.__code__ for x in (item.function, *fixtures) if hasattr(x, "__code__")]
    words = {x for code in codes for x in (*code.co_names, *code.co_consts) if isinstance(x, str)}
    return any(word == "train_resnet" or word.startswith("resnet.") for word in words)


def widest_scope(metafunc: pytest.Metafunc) -> str:
    """Return the widest scope of any fixture that takes `gpu`, in which to parametrize it."""
    fixtures = (x for all_of_name in metafunc._arg2fixturedefs.values() for x in all_of_name)
    scopes = [fixture.scope for fixture in fixtures if "gpu" in fixture.argnames]
    return max(["function", *scopes], key=list(_SCOPE_NODES).index)


def row_name(item: pytest.Item) -> str:
    """Return a test's name without its card's id, such as "gpu0"."""
    index = gpu_of(item)
    return re.sub(rf"\[gpu{index}\]|gpu{index}-|-gpu{index}|\[no-gpu\]", "", item.name, count=1)


def id_without_card(item: pytest.Item) -> str:
    """Return a test's node id without its card, such as "tests/test_a.py::test_b[fp16]"."""
    assert item.parent is not None
    return f"{item.parent.nodeid}::{row_name(item)}"


def parameters_of(item: pytest.Item) -> str:
    """Return the id of a test's parameters without its card, such as "4096-fp16"."""
    return row_name(item).partition("[")[2].removesuffix("]")
