"""Code asks the object that owns a thing, and does not reach through others to get at it."""

import ast
from pathlib import Path

import pytest
from support.reaching import PACKAGES_WITH_PARTS, Types

import pytest_gpuaccept

MOST_DOTS = 3  # a.b.c.d passes through two objects, b and c
NOT_OURS = {"tf", "torch", "frames"}  # the frameworks' modules, and Python's tracebacks
USERS_OF_PARTS = (*PACKAGES_WITH_PARTS, "cli", "selfcheck")

MADE_UP = """
@dataclass(frozen=True)
class Spec:
    name: str

class Recorder:
    def __init__(self, spec: Spec):
        self.spec = spec

class Rig:
    def __init__(self, recorder: "Recorder | None"):
        self.recorder = recorder

    def new_recorder(self) -> Recorder: ...

class Session:
    @property
    def rig(self) -> Rig: ...

class Run(Session): ...

class User:
    def __init__(self, bench: Rig, run: Run, recorder: Recorder):
        self._bench, self._run, self._recorder = bench, run, recorder
        {code}
"""


def modules(within=("",)):
    """Yield the dotted name and the syntax tree of each module in these packages."""
    package = Path(pytest_gpuaccept.__file__).parent
    for path in package.rglob("*.py"):
        name = ".".join(path.relative_to(package).with_suffix("").parts)
        if name.startswith(within):
            yield name.removesuffix(".__init__"), ast.parse(path.read_bytes())


def long_chains(tree):
    for node in ast.walk(tree):
        root, dots = node, 0
        while isinstance(root, ast.Attribute):
            root, dots = root.value, dots + 1
        if dots > MOST_DOTS and getattr(root, "id", None) not in NOT_OURS:
            yield ast.unparse(node)


def test_a_chain_through_three_objects_is_found():
    source = "self.rig.discovery.no_gpu(); self.runner.rig.discovery.no_gpu()"
    assert list(long_chains(ast.parse(source))) == ["self.runner.rig.discovery.no_gpu"]


def test_no_chain_of_attributes_passes_through_more_than_two_objects():
    assert [(name, chain) for name, tree in modules() for chain in long_chains(tree)] == []


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("self._bench.recorder.note()", ["self._bench.recorder"]),
        ("self._kept = bench.recorder", ["bench.recorder"]),
        ("print(bench.recorder)", ["bench.recorder"]),
        ("alias = self._bench; writer = alias.recorder", ["alias.recorder"]),
        ("self._run.rig.close()", ["self._run.rig"]),
        ("local = run.rig; local.close()", ["run.rig"]),
        ("self._rig = run.rig; print(run.rig)", []),  # the session hands its part over
        ("self._recorder.spec.name", []),  # plain data
        ("self._bench.new_recorder().note()", []),  # the owner is asked
    ],
)
def test_reaching_for_a_part_is_found_whatever_the_variables_are_called(code, found):
    types = Types({"running.made_up": ast.parse(MADE_UP.format(code=code))})
    assert [chain for _, chain in types.reaches()] == found


def test_nothing_reaches_through_one_part_to_get_at_another():
    types = Types(dict(modules(USERS_OF_PARTS)))
    assert types.members["session", "Session"]["runner"] in types.parts  # the types were read
    assert list(types.reaches()) == []
