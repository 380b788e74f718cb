"""Reads and checks the command line of `gpuaccept bench`."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from pytest_gpuaccept.loads.training.setup import DataFormat
from pytest_gpuaccept.record.errors import InputError

from . import peer_flags
from .spelling import read_flags

_IMAGENET_IMAGES = 1_281_167


class Request(Struct, frozen=True, kw_only=True):
    """The values of `bench`'s flags, with the names and defaults of tf_cnn_benchmarks."""

    model: Literal["resnet50", "transformer"] = "resnet50"
    batch_size: int = 64
    num_batches: int = 100
    num_epochs: float | None = None
    num_warmup_batches: int = 10
    num_gpus: int = 1
    gpu_indices: str = ""
    device: Literal["gpu", "cpu"] = "gpu"
    data_format: DataFormat | None = None
    use_fp16: bool = False
    xla: bool = False
    xla_compile: bool = False
    optimizer: str = "sgd"
    momentum: float = 0.9
    init_learning_rate: float = 0.001
    weight_decay: float = 4e-5
    variable_update: str = "replicated"
    display_every: int = 10
    framework: str | None = None
    speedup: bool = False
    replay_seed: int | None = None
    notes: tuple[str, ...] = ()

    def steps(self, global_batch: int) -> int:
        if self.num_epochs is None:
            return self.num_batches
        return math.ceil(self.num_epochs * _IMAGENET_IMAGES / global_batch)


def epochs(images: int) -> float:
    return images / _IMAGENET_IMAGES


class _Values(NamedTuple):
    """The values that a flag accepts: their description, and a function that parses one.

    `read` returns None, or raises ValueError, for a value that is not accepted.
    """

    words: str
    read: Callable[[str], Any]


def _number(kind: type, least: float, most: float) -> _Values:
    def read(text: str) -> Any:
        number = kind(text)
        if least <= number <= most:
            return number
        return None

    noun = "a whole number" if kind is int else "a number"
    return _Values(f"{noun} from {least:.12g} to {most:.12g}", read)


def _one_of(*choices: str) -> _Values:
    by_folded = {choice.lower(): choice for choice in choices}
    return _Values(" or ".join(choices), lambda text: by_folded.get(text.lower()))


_VALUED = {
    "model": (
        _one_of("resnet50", "transformer"),
        "resnet50, or transformer, which is sized to fit one card",
    ),
    "batch_size": (_number(int, 1, 4096), "images a step on each GPU; halved if memory runs out"),
    "num_batches": (_number(int, 1, 1e9), "steps to time"),
    "num_epochs": (_number(float, 1e-9, 1e6), "or ImageNet epochs to time"),
    "num_warmup_batches": (_number(int, 0, 1e9), "steps before the clock starts"),
    "num_gpus": (_number(int, 1, 64), "replicas, one on each card"),
    "gpu_indices": (_Values("a list of cards", str), "which cards, by nvidia-smi's index or UUID"),
    "device": (_one_of("gpu", "cpu"), "gpu or cpu"),
    "data_format": (_one_of("NCHW", "NHWC"), "NCHW or NHWC"),
    "optimizer": (_one_of("sgd", "momentum"), "sgd or momentum"),
    "momentum": (_number(float, 0, 1), "Nesterov's, for --optimizer=momentum"),
    "init_learning_rate": (_number(float, 0, 1e30), "the learning rate, which stays constant"),
    "weight_decay": (_number(float, 0, 1), "L2 decay of all weights except batch norm's"),
    "variable_update": (_one_of("replicated", "parameter_server"), "both train as replicated"),
    "display_every": (_number(int, 1, 1e9), "steps between lines"),
    "framework": (_one_of("tensorflow", "torch"), "tensorflow or torch; by default what suits"),
    "replay_seed": (
        _number(int, 0, 1e9),
        "repeat training from this seed; stop if any bit differs",
    ),
}
# The transformer takes only these flags, and those with a value here only at that value.
_FOR_TRANSFORMER = {
    "num_gpus": 1,
    "framework": "torch",
    **dict.fromkeys(("model", "device", "gpu_indices", "replay_seed")),
    **dict.fromkeys(("num_batches", "num_warmup_batches", "display_every")),
}
_SWITCHES = {
    "use_fp16": "mixed precision",
    "xla_compile": "compile with XLA (TensorFlow only)",
    "xla": "the same",
    "speedup": "compare GPU with CPU at ResNet-50, elementwise x**y and a matrix product",
}


def usage() -> str:
    defaults = Request()
    lines = ["flags, as tf_cnn_benchmarks takes them (--flag=VALUE, --flag VALUE, --noflag):"]
    for name, (_, summary) in _VALUED.items():
        example = f"--{name}={getattr(defaults, name) or ''}"
        lines.append(f"  {example:32}{summary}")
    lines += [f"  --{name:30}{summary}" for name, summary in _SWITCHES.items()]
    fixed = [f"--{name}={value}" for name, (value, _) in peer_flags.ONLY_VALUES.items()]
    fixed += [f"--no{name}" for name in peer_flags.SWITCHES_LEFT_OFF]
    idle = [f"--{name}" for name in sorted(peer_flags.IDLE_SWITCHES | peer_flags.IDLE_VALUES)]
    for heading, names in (
        ("accepted only with these values:", fixed),
        ("accepted, with no effect:", idle),
    ):
        lines += ["", heading, textwrap.indent(textwrap.fill(" ".join(names), 96), "  ")]
    return "\n".join(lines)


def read_request(words: Sequence[str]) -> Request:
    flags = read_flags(
        words,
        switches={*_SWITCHES, *peer_flags.IDLE_SWITCHES, *peer_flags.SWITCHES_LEFT_OFF},
        valued={*_VALUED, *peer_flags.IDLE_VALUES, *peer_flags.ONLY_VALUES},
    )
    _refuse_other_values(flags)
    notes = _notes(flags)
    lengths = [name for name in flags if name in ("num_batches", "num_epochs")]
    if len(lengths) > 1:
        del flags[lengths[0]]
        notes.append(f"--{lengths[1]} came later, and replaces --{lengths[0]}")
    chosen: dict[str, Any] = {name: flags[name] for name in _SWITCHES if name in flags}
    chosen |= {name: _value(name, str(flags[name])) for name in _VALUED if name in flags}
    request = Request(**chosen, notes=tuple(notes))
    if request.model == "transformer":
        _refuse_for_transformer(chosen)
    if request.device == "cpu" and (request.speedup or request.gpu_indices):
        raise InputError("--speedup and --gpu_indices need a GPU, so not --device=cpu")
    if request.framework == "torch" and (request.xla or request.xla_compile):
        raise InputError("cannot honour --xla_compile or --xla with --framework=torch")
    return request


def _refuse_for_transformer(chosen: dict[str, Any]) -> None:
    for name, value in chosen.items():
        is_taken = name in _FOR_TRANSFORMER and _FOR_TRANSFORMER[name] in (None, value)
        if not is_taken and value is not False:
            raise InputError(
                f"cannot honour --{name}: the transformer has fixed settings, and runs on one card"
            )


def _value(name: str, text: str) -> object:
    values, _ = _VALUED[name]
    try:
        value = values.read(text)
    except ValueError:
        value = None
    if value is None:
        raise InputError(f"cannot honour --{name}={text!r}: it takes {values.words}")
    return value


def _refuse_other_values(flags: dict[str, bool | str]) -> None:
    for name, reason in peer_flags.SWITCHES_LEFT_OFF.items():
        if flags.get(name):
            raise InputError(f"cannot honour --{name}: {reason}")
    for name, (only, reason) in peer_flags.ONLY_VALUES.items():
        given = str(flags.get(name, only))
        if given.lower() not in (only, f"{only}.0"):
            raise InputError(f"cannot honour --{name}={given!r}: {reason}")


def _notes(flags: dict[str, bool | str]) -> list[str]:
    idle = [f"--{n}" for n in flags if n in peer_flags.IDLE_SWITCHES | peer_flags.IDLE_VALUES]
    notes = []
    if idle:
        notes.append(f"tuning for TensorFlow 1, with no effect here: {' '.join(idle)}")
    if str(flags.get("variable_update")).lower() == "parameter_server":
        notes.append("there is no parameter server: each card holds a replica")
    return notes
