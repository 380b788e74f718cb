"""`gpuaccept limits`: print the limits that a card model must meet."""

import argparse
import json

from pytest_gpuaccept.installing.extras import tensorflow_suits
from pytest_gpuaccept.limits.models import Model, find_model
from pytest_gpuaccept.limits.order import Training
from pytest_gpuaccept.loads.base import all_loads
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Limit, show
from pytest_gpuaccept.record.reading import UNSUPPORTED


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("card", nargs="+", metavar="CARD", help='such as "RTX 4090" or "h100 sxm"')
    parser.add_argument(
        "--framework",
        choices=("tensorflow", "torch"),
        help="for ResNet-50 (default: tensorflow, or torch for cards that TensorFlow cannot use)",
    )
    parser.add_argument(
        "--precision",
        choices=("fp16", "fp32"),
        help="for ResNet-50 and matrix speed (default: fp16, or fp32 without tensor cores)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, keyed by check name")


def run(arguments: argparse.Namespace) -> int:
    model = find_model(" ".join(arguments.card))
    tensorflow_serves = tensorflow_suits(model.capability, is_arm=model.pcie_gen is None)
    framework, precision = arguments.framework, arguments.precision
    if framework is None:
        framework = "tensorflow" if tensorflow_serves else "torch"
    if precision is None:
        precision = "fp16" if model.capability >= (7, 0) else "fp32"
    training = Training(framework=framework, precision=precision)
    limits = _limits(model, training)
    if arguments.json:
        print(json.dumps({name: _as_json(name, x) for name, x in limits.items()}, indent=2))
    else:
        print("\n".join(_lines(model, limits)))
    return 0


def _limits(model: Model, training: Training) -> dict[str, Limit]:
    card = Card(  # enough for the floors to pick this board among those of its name
        index=0,
        name=model.name,
        sm_count=model.sm_count,
        vram_mib=model.vram_gib * 1024,
        pcie_max_gen=model.pcie_gen or UNSUPPORTED,
        pcie_max_width=model.pcie_lanes or UNSUPPORTED,
    )
    limits = {name: x for load in all_loads() for name, x in load.floors(card, training)}
    if model.pcie_lanes:
        origin = "card table; a link of 4 lanes also fails if the slot offers more"
        limits["pcie.width"] = Limit(at_least=4, warn_below=model.pcie_lanes, origin=origin)
    return {name: limits[name] for name in CATALOGUE if name in limits}


def _as_json(name: str, limit: Limit) -> dict[str, object]:
    return {
        "fail_below": limit.at_least,
        "warn_below": limit.warn_below,
        "unit": CATALOGUE[name].unit,
        "origin": limit.origin,
    }


def _show_bound(bound: float | None) -> str:
    return "-" if bound is None else show(bound)


def _lines(model: Model, limits: dict[str, Limit]) -> list[str]:
    ids = ", ".join(f"{device_id:04X}" for device_id in model.pci_device_ids)
    lines = [
        f"{model.name}: {model.vram_gib} GiB, {model.sm_count} SMs, "
        f"compute capability {model.capability[0]}.{model.capability[1]}, PCI id {ids}",
        "",
        f"{'check':22}{'fails under':>12}{'warns under':>13}  {'unit':10}origin",
    ]
    for name, limit in limits.items():
        fail, warn = _show_bound(limit.at_least), _show_bound(limit.warn_below)
        lines.append(f"{name:22}{fail:>12}{warn:>13}  {CATALOGUE[name].unit:10}{limit.origin}")
    lines += [
        "",
        "Copy and all-reduce floors assume the card's best link; a run uses the actual link.",
    ]
    lines += [
        "ResNet-50's floor is for the default batch. If it is 0.80 of a measured speed, then",
        "it is 0.65 of that speed under any framework release but the measured one.",
    ]
    lines += ["", "As on every card:"]
    others = (name for name, kind in CATALOGUE.items() if name not in limits and not kind.ordered)
    return lines + [f"{name:22}{CATALOGUE[name].limit}" for name in others]
