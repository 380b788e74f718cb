"""`--gpu-retest`: what it chooses to run, and the way from a failed run to `verify`."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.fleets import read_survey, verdicts
from support.in_process import run_here
from support.journals import MadeUpRun, made_up_card
from support.runs import NO_FRAMEWORK, run
from support.sites import DRIVER, Site, soaked

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.evidence.kept_inputs import keep_inputs
from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.result_builder import ResultBuilder
from pytest_gpuaccept.reports.ending import command_lines
from pytest_gpuaccept.reports.outputs import rebuild, result_of
from pytest_gpuaccept.reports.words import readiness
from pytest_gpuaccept.running.retest.machine import Fitted
from pytest_gpuaccept.running.retest.plan import RetestPlan
from pytest_gpuaccept.running.session import read_spec
from pytest_gpuaccept.running.settings import Settings
from pytest_gpuaccept.simulator.cards import made_up_uuid

VAST = {"specs": ("vast",), "terms": read_spec(Settings(spec=["vast"])).terms}
DEFAULT_CARD = "Simulated GPU"
needs_openssh = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="no OpenSSH")


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Site(tmp_path / "runs", "a")


def keep(made_up, folder="first", how="completed"):
    rebuild(made_up.finish(how).write(Path(folder)))


def riser(site, **start):
    keep(site.begin("a", **start).fail("pcie.width", 1, value=1, tier="gate"))


def plan_for(site, folder="first", **asked):
    fitted = Fitted(DRIVER, tuple(site.fitted("a")))
    return RetestPlan(Settings(retest=folder, **asked), Path.cwd(), fitted)


def retest(
    site, earlier="first", folder="again", fault=None, during=None, how="completed", **asked
):
    """Do on made-up hardware what the plan says, as a run would, and return the result."""
    plan = plan_for(site, earlier, **asked)
    start = {"specs": plan.spec.names, "terms": plan.spec.terms, "repair": asked.get("repair", "")}
    hours = (plan.settings.budget_s or 0) / 3600
    made_up = site.begin("a", plan.scope, hours, hostname=f"container-of-{folder}", **start)
    made_up.entries[0] = plan.start(made_up.start)
    if fault:
        made_up.fail(fault, 1, tier="gate")
    if plan.loads_links:
        made_up.judge("pcie.bandwidth", 1, "pass")
    if during:
        during(made_up)
    *entries, end = made_up.finish(how).entries
    builder, made_up.entries = ResultBuilder(), entries
    for entry in entries:
        builder.add(entry)
    made_up.add(*(e.Judged(check=x) for x in [plan.judge(builder)] if x), end)
    plan.enclose_in(made_up.write(Path(folder)))
    return rebuild(Path(folder))


def sign_and_verify(folder):
    if not Path("key").exists():
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "key"], check=True)
        Path("signers").write_text("host@example.com " + Path("key.pub").read_text())
    return main(["sign", folder, "--key=key"]), main(["verify", folder, "--signers=signers"])


@pytest.mark.parametrize(
    ("name", "tier", "scope", "loads_links"),
    [
        ("gpu.recovery", "gate", "gate", False),
        ("pcie.width", "gate", "gate", True),
        ("pcie.bandwidth", "standard", "gate", True),
        ("compute.flops", "standard", "standard", False),
        ("kernel.xid", "standard", "standard", False),
        ("pcie.replays", "soak", "soak", False),
        ("thermal.core", "gate", "soak", False),
    ],
)
def test_it_is_the_shortest_run_that_could_see_the_fault(site, name, tier, scope, loads_links):
    keep(site.begin("a").fail(name, 1, tier=tier))
    plan = plan_for(site)
    assert (plan.scope, plan.loads_links) == (scope, loads_links)
    assert plan.settings.budget_s == (7200 if scope == "soak" else None)
    assert f"To clear: {name} on GPU 1" in "\n".join(plan.announcement())


@pytest.mark.parametrize("why", ["new card", "set aside", "stopped early"])
def test_a_card_that_has_not_had_its_soak_gets_all_of_it(site, why):
    first = site.begin("a", soak_s=60).fail("pcie.width", 1, tier="gate")
    if why == "set aside":
        first.add(e.Event(what="set-aside", gpu=1, text="It failed"))
    keep(first, how="stopped-early" if why == "stopped early" else "completed")
    if why == "new card":
        site.swap("a", 1)
    plan = plan_for(site)
    assert (plan.scope, plan.settings.budget_s) == ("soak", 7200)
    assert list(plan.announcement())[-1].endswith("the whole soak again, which takes about 2 h.")


def test_the_first_run_s_spec_limits_and_cards_apply_though_its_files_are_gone(site):
    Path("mine.toml").write_text('[order]\ncount = 2\n[limits."pcie.width"]\nseverity = "fail"\n')
    terms = read_spec(Settings(spec=["mine.toml"], max_temp=80.0)).terms
    riser(site, specs=("mine.toml",), terms=terms, selected=(1,))
    Path("first/logs").mkdir()
    keep_inputs(Path("first"), ["mine.toml"], [])
    Path("mine.toml").unlink()
    plan = plan_for(site)
    assert (plan.spec.terms, plan.spec.names, plan.settings.select) == (terms, ("mine.toml",), "1")


def test_what_could_clear_nothing_is_refused_before_any_load(site):
    def refusal(folder, **asked):
        with pytest.raises(InputError) as error:
            plan_for(site, folder, **asked)
        return str(error.value)

    keep(site.begin("a"), "passed")
    keep(site.begin("a").fail("memory.pattern", 1), "wrong")
    keep(site.begin("a", "custom").fail("mine", 1), "custom")
    keep(site.begin("a", source="simulation").fail("pcie.width", 1), "simulated")
    assert "nothing to retest" in refusal("passed")
    assert "--gpu-repair" in refusal("wrong")
    assert "a run of your own tests or of a capture" in refusal("custom")
    assert "only one is simulated" in refusal("simulated")
    assert "has no journal.jsonl" in refusal("absent")
    assert "cannot be saved inside" in refusal("wrong", out="wrong/again")
    assert plan_for(site, "wrong", repair="stock clocks").scope == "soak"
    site.cards["a"] = [8, 9]
    assert "another machine, a: this one has 0 of its 2 cards" in refusal("wrong")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--gpu-retest=x", "--gpu-hours=1"], "--gpu-hours cannot go with --gpu-retest"),
        (["--gpu-retest=x", "--gpu-spec=vast"], "--gpu-spec cannot go with --gpu-retest"),
        (["--gpu-retest=x", "."], "--gpu-retest is unused"),
        (["--gpu-repair=fan"], "--gpu-repair adjusts an acceptance run"),
        (["--gpu-tier=gate", f"--gpu-repair={'x' * 501}"], "at most 500"),
    ],
)
def test_options_that_cannot_go_with_it_are_refused(tmp_path, words, said):
    done = run_here(tmp_path, *words)
    assert (done.code, said in done.output) == (4, True)


@needs_openssh
def test_the_riser_from_the_first_run_to_verify(site, capsys):
    riser(site, **VAST)
    closing = command_lines(result_of(Path("first")), Path("first"))
    assert closing[-1].endswith("pytest --gpu-retest=first")
    assert retest(site, folder="unmended", fault="pcie.width").verdict == "fail"
    assert sign_and_verify("unmended") == (0, 1)

    result = retest(site, "unmended", repair="new riser <b>")
    assert (result.verdict, result.scope, result.retest.own_scope) == ("pass", "soak", "gate")
    assert result.load_s >= 6840
    assert readiness(result).startswith("Yes")
    page = Path("again/certificate.html").read_text()
    assert "The PCIe link has too few lanes" in page
    assert "new riser &lt;b&gt;" in page
    assert main(["fleet", "report", "first", "again", "--out=page"]) == 0
    assert verdicts(Path("page")) == {"a": "pass"}
    assert read_survey(Path("page"))["nodes"]["a"]["earlier"] == ["fail", "fail"]
    for folder in ("first", "unmended"):
        shutil.rmtree(folder)
    assert sign_and_verify("again") == (0, 0)
    assert "Repaired: new riser" in capsys.readouterr().out.rpartition("Signed by")[2]


@needs_openssh
def test_the_swapped_card_from_the_first_run_to_verify(site):
    keep(site.begin("a", year=2020).fail("memory.pattern", 1))
    old = site.swap("a", 1)
    result = retest(site)
    assert (result.verdict, result.retest.own_scope) == ("pass", "soak")
    assert f"card {old:013} was replaced" in Path("again/certificate.html").read_text()
    assert sign_and_verify("again") == (0, 0)
    assert main(["fleet", "report", "again", "--out=page"]) == 0  # though a clock was wrong
    assert sign_and_verify("page") == (0, 0)


@needs_openssh
def test_a_retest_without_its_first_run_proves_nothing(site):
    riser(site)
    retest(site)
    shutil.rmtree("again/earlier")
    assert sign_and_verify("again") == (4, 1)
    assert main(["fleet", "report", "again", "--out=page"]) == 10


def test_a_short_retest_is_no_soak_for_another_failure(site):
    riser(site)
    keep(site.begin("a").fail("thermal.core", 0), "hot")
    assert retest(site).verdict == "pass"
    assert main(["fleet", "report", "hot", "again", "--out=page"]) == 1


def fall_off_the_bus(made_up):
    made_up.fail("kernel.xid", 1, tier="standard").add(
        e.Event(what="set-aside", gpu=1, text="Lost")
    )


@pytest.mark.parametrize(
    ("short_retest", "scope", "loads_links"),
    [
        ({"during": fall_off_the_bus}, "soak", False),
        ({"during": lambda x: x.fail("thermal.core", 1, tier="standard")}, "soak", False),
        ({"during": lambda x: x.fail("kernel.xid", 1, tier="standard")}, "standard", False),
        ({"during": lambda x: x.judge("p2p.integrity", 1, "not-run")}, "gate", True),
        ({"fault": "pcie.width", "how": "interrupted"}, "gate", True),
    ],
)
def test_a_bare_gate_clears_nothing_that_a_link_retest_met(site, short_retest, scope, loads_links):
    riser(site)
    assert retest(site, folder="second", **short_retest).verdict != "pass"
    plan = plan_for(site, "second")
    assert (plan.scope, plan.loads_links) == (scope, loads_links)
    keep(site.begin("a", "gate"), "gate")
    assert main(["fleet", "report", "second", "gate", "--nodes=a", "--out=page"]) != 0
    assert retest(site, "second").verdict == "pass"


@pytest.mark.parametrize("check", ["order.link", "thermal.core"])
def test_a_failure_under_the_first_release_s_vast_clears_under_today_s(site, check):
    former = {
        "order.cuda": "(12, 0)",
        "order.cores_per_gpu": "2",
        "order.disk_gb_per_gpu": "128",
        "order.ssd": "True",
        "order.ubuntu": "18.04",
        "order.tflops_per_lane": "2.5",
        "limits.pcie.bandwidth.at_least": "2.85",
    }
    lasting = {key: value for key, value in VAST["terms"].items() if not key.startswith("order.")}
    keep(site.begin("a", specs=("vast",), terms=lasting | former).fail(check, 1))
    assert retest(site).verdict == "pass"


def test_a_baseline_that_the_failed_figure_would_pass_is_refused(site):
    keep(site.begin("a").measure(), "usual")
    slow = site.begin("a", command=("pytest", "--gpu-baseline=usual")).measure(0.8)
    keep(slow.fail("baseline.compute.flops", 1, tier="standard"))
    assert plan_for(site, baseline="usual").scope == "standard"
    with pytest.raises(InputError, match="first would have passed the figure"):
        plan_for(site, baseline="first")


def test_the_first_run_is_not_copied_into_itself(site):
    keep(site.begin("a").fail("pcie.width", 1), "gpuaccept-results")
    with pytest.raises(InputError, match="cannot be saved inside"):
        plan_for(site, "gpuaccept-results")


def simulated_card():
    return made_up_card(0, uuid=f"GPU-{made_up_uuid('card 0')}")


def test_a_short_retest_needs_no_figure_for_its_baseline_and_heeds_the_whole_spec(tmp_path):
    spec = tmp_path / "mine.toml"
    spec.write_text('[limits."resnet.speed"]\nat_least = 1\n[limits."order.ssd"]\nwaive = "x"\n')
    card = replace(simulated_card(), name=DEFAULT_CARD)
    keep(MadeUpRun([card], source="simulation").measure(), tmp_path / "usual")
    first = MadeUpRun([card], source="simulation", specs=(str(spec),), command=("--gpu-baseline",))
    keep(first.fail("gpu.recovery", 0, tier="gate"), tmp_path / "first")
    words = (*NO_FRAMEWORK, "--gpu-retest=first", "--gpu-baseline=usual")
    done = run(tmp_path, *words, machine=["--gpus=1"])
    assert done.with_outcome("fail", "not-run") == {("order.ssd", None)}


@needs_openssh
def test_on_a_simulated_machine_a_swapped_card_gets_its_whole_burn(site, tmp_path, capsys):
    old = made_up_card(0, serial="1650000000099")
    first = MadeUpRun([old], source="simulation", scope="standard", hostname=socket.gethostname())
    first.entries[0] = replace(first.start, scope="burn", budget_s=3.0, terms={})
    keep(first.fail("memory.pattern", 0, tier="standard"))

    done = run(tmp_path, *NO_FRAMEWORK, "--gpu-retest=first", machine=["--gpus=1"])
    assert (done.code, done.result["retest"]["own_scope"]) == (0, "burn")
    assert "It runs the whole burn again" in done.output
    assert done.check("memory.pattern", 0)["outcome"] == "pass"
    assert "1650000000099" in done.certificate
    # All else holds, or `sign` would refuse: but no simulated pass verifies.
    assert sign_and_verify("out") == (0, 1)
    assert "signed it, but the run is simulated" in capsys.readouterr().out


def test_on_simulated_cards_it_fails_until_the_riser_is_mended(tmp_path):
    cards = [simulated_card()]
    first = MadeUpRun(cards, source="simulation", budget_s=1800.0, terms={}, hostname="old")
    first = soaked(first, 1700).fail("pcie.width", 0, value=1, tier="gate")
    keep(first, tmp_path / "first")
    words = (*NO_FRAMEWORK, "--gpu-retest=first", "--gpu-repair=new riser")

    broken = run(tmp_path, *words, machine=["--gpus=1", "--fault=narrow-link"], out="broken")
    assert (broken.code, broken.with_outcome("fail")) == (1, {("pcie.width", 0)})
    assert "--gpu-retest=broken" in broken.output.splitlines()[-1]

    mended = run(tmp_path, *words, machine=["--gpus=1"])
    assert (mended.code, mended.result["scope"], mended.result["repair"]) == (
        0,
        "soak",
        "new riser",
    )
    assert "It runs the gate on every card, and then a load on the links" in mended.output
    made = {entry["check"]["name"] for entry in mended.entries("check")}
    assert made >= {"pcie.bandwidth", "pcie.replays", "run.retest"}
    assert not made & {"memory.pattern", "resnet.speed", "host.memory"}
    assert result_of(mended.folder / "earlier") == first.result()
