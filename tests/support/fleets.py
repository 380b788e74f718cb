"""Made-up runs and fleets, for tests of what the fleet makes of them."""

import csv
import json
import shlex
import socket
from html.parser import HTMLParser

from support.journals import MadeUpRun, made_up_card

from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.reports.results import result_json

AWKWARD = """a b'c"d$(touch pwned)`touch pwned`;%j$HOME"""


def node_run(number, *, cards=2, speed=1.0, vbios="92.00.36.00.02", **start):
    """An unfinished run of node NUMBER, on cards that no other node has."""
    own = tuple(
        made_up_card(
            index,
            uuid=f"GPU-{number:08x}-{index:04x}-2222-3333-444444444444",
            serial=serial(number, index),
            vbios=vbios,
        )
        for index in range(cards)
    )
    run = MadeUpRun(own, **{"hostname": f"node{number:02}"} | start)
    run.t = 3.0
    run.add(e.Event(what="first-kernel"))
    return run.measure(speed)


def serial(number, index):
    return f"1650{number:07}{index:02}"


def save(run, folder):
    """What a finished run leaves, but that its certificate is only a stub."""
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(result_json(run.finish().result()), encoding="utf-8")
    (folder / "certificate.html").write_text(f"certificate of {run.start.hostname}", "utf-8")
    return folder


def replaying(runs):
    """A --prefix that, in place of a test, hands in the run named after its node."""
    run = f'{shlex.quote(str(runs))}/"$GPUACCEPT_NODE"'
    steps = f'cp -r {run} output/run && printf "%s\\n" "$@" >output/arguments'
    return "--prefix=" + shlex.join(["sh", "-c", steps, "replay"])


def replayed_gate(folder, *, fails):
    """Shell text that, in place of a test, hands in a made-up gate run of this machine."""
    run = node_run(2, source="simulation", scope="gate", hostname=socket.gethostname())
    if fails:
        run.fail("ecc.uncorrected", 1, value=2)
    saved = save(run, folder / ("failed-run" if fails else "passed-run"))
    return f"cp -r {shlex.quote(str(saved))} output/run; exit {int(fails)}"


def read_survey(folder):
    survey = json.loads((folder / "fleet.json").read_text(encoding="utf-8"))
    return survey | {"nodes": {node["name"]: node for node in survey["nodes"]}}


def verdicts(folder):
    return {name: node["verdict"] for name, node in read_survey(folder)["nodes"].items()}


def remarks(folder, name):
    found = read_survey(folder)["nodes"][name]["remarks"]
    return "\n".join(f"{x['outcome']} {x['check']}: {x['text']}" for x in found)


def read_rows(folder):
    with (folder / "fleet.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html.split("<body>", 1)[1])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text += data


def read_page(folder):
    return Page((folder / "fleet.html").read_text(encoding="utf-8"))
