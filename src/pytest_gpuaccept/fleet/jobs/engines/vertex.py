"""The engine for Google's Vertex AI. It only writes each job's files: the user submits them."""

import json
import re
import shlex
from collections.abc import Sequence
from datetime import datetime

import msgspec

from pytest_gpuaccept.fleet.jobs.script import SCRIPT_NAME, WIND_UP_S, job_script, read_receipt
from pytest_gpuaccept.fleet.jobs.state import (
    INPUTS_NAME,
    OUTPUT_NAME,
    FleetPlan,
    Node,
    NodeJob,
    Stage,
)
from pytest_gpuaccept.input_text import read_text
from pytest_gpuaccept.record.errors import InputError

from .base import Engine, JobStatus

SPEC_NAME = "custom-job.yaml"
DESCRIPTION_NAME = "job.json"

# Google's types accept any machine type and count, and only the service would refuse them.
_COUNTED_IN_NAME = {
    "a2-highgpu": ("NVIDIA_TESLA_A100", (1, 2, 4, 8)),
    "a2-megagpu": ("NVIDIA_TESLA_A100", (16,)),
    "a2-ultragpu": ("NVIDIA_A100_80GB", (1, 2, 4, 8)),
    "a3-highgpu": ("NVIDIA_H100_80GB", (1, 2, 4, 8)),
    "a3-megagpu": ("NVIDIA_H100_MEGA_80GB", (8,)),
    "a3-ultragpu": ("NVIDIA_H200_141GB", (8,)),
    "a4-highgpu": ("NVIDIA_B200", (8,)),
}
_L4S_BY_CPUS = {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8}
MACHINES = {
    f"{family}-{count}g": (card, count)
    for family, (card, counts) in _COUNTED_IN_NAME.items()
    for count in counts
} | {f"g2-standard-{cpus}": ("NVIDIA_L4", count) for cpus, count in _L4S_BY_CPUS.items()}
# Google Cloud does not sell these on demand. Of flex-start and Spot, only Spot can be preempted.
FLEX_START_MACHINES = {f"a3-highgpu-{n}g" for n in (1, 2, 4)} | {"a3-ultragpu-8g", "a4-highgpu-8g"}
_LONGEST_FLEX_START_S = 7 * 24 * 3600  # Vertex AI's "Schedule training jobs" page
N1_CARDS = {
    "NVIDIA_TESLA_P4": (1, 2, 4),
    "NVIDIA_TESLA_P100": (1, 2, 4),
    "NVIDIA_TESLA_T4": (1, 2, 4),
    "NVIDIA_TESLA_V100": (1, 2, 4, 8),
}
_N1 = re.compile(r"n1-(standard|highmem|highcpu)-(2|4|8|16|32|64|96)")
_BUCKET = re.compile(r"gs://[a-z0-9][a-z0-9._-]+(/[A-Za-z0-9][A-Za-z0-9._-]*)*/?")

# The run is written to local disk, since a mounted bucket uploads a whole file at each sync.
_ENTER = f"""\
bucket=$(cd "$(dirname "$0")" && pwd) && cd "$(mktemp -d)" || exit 4
ln -s "$bucket/{INPUTS_NAME}" .
(while sleep 300; do cp -r {OUTPUT_NAME} "$bucket/"; done) >/dev/null 2>&1 &
copier=$!
trap 'kill "$copier"; cp -r {OUTPUT_NAME} "$bucket/"' EXIT"""


class _Description(msgspec.Struct, rename="camel"):
    """The fields of Vertex AI's CustomJob that this engine reads."""

    display_name: str
    state: str
    create_time: datetime
    start_time: datetime | None = None
    end_time: datetime | None = None
    error: dict[str, object] = {}


class Vertex(Engine):
    """Writes each test as a Vertex AI custom job, for the user to submit."""

    settings = ("image", "region", "machine_type", "accelerator", "gpus", "bucket")
    by_hand = True

    def nodes(self, names: Sequence[str]) -> list[Node]:
        if names:
            raise InputError("Vertex AI's machines have no names: ask for --sample N of them.")
        return self.sample(1)

    def sample(self, count: int) -> list[Node]:
        card, gpus = self._cards()
        names = (f"{self.site.machine_type}-{n + 1}" for n in range(count))
        return [Node(name=name, pinned=False, gpus=gpus, model=card) for name in names]

    def files(self, plan: FleetPlan, job: NodeJob) -> dict[str, str]:
        if not (self.site.image and self.site.region):
            raise InputError("Vertex AI needs --image and --region.")
        mounted = self._folder(job).replace("gs://", "/gcs/")
        pool = {
            "machineSpec": {
                "machineType": self.site.machine_type,
                "acceleratorType": job.node.model,
                "acceleratorCount": job.node.gpus,
            },
            "replicaCount": 1,
            "containerSpec": {
                "imageUri": self.site.image,
                "command": ["/bin/sh", f"{mounted}/{SCRIPT_NAME}"],
            },
        }
        spec = {
            "workerPoolSpecs": [pool],
            "scheduling": self._scheduling(plan),
            "baseOutputDirectory": {"outputUriPrefix": self._folder(job)},
        }
        script = job_script(plan, job, machine='"$(uname -n)"', enter=_ENTER)
        return {SPEC_NAME: json.dumps(spec, indent=2) + "\n", SCRIPT_NAME: script}  # JSON is YAML

    def commands(self, plan: FleetPlan, job: NodeJob) -> list[list[str]]:
        carried = [SCRIPT_NAME, f"../../../{INPUTS_NAME}"]
        return [
            ["gcloud", "storage", "cp", "--recursive", *carried, f"{self._folder(job)}/"],
            [*self._jobs("create"), f"--display-name={job.name}", f"--config={SPEC_NAME}"],
        ]

    def closing_commands(self, job: NodeJob) -> list[str]:
        output = f"{self._folder(job)}/{OUTPUT_NAME}"
        describe = [*self._jobs("list"), f"--filter=displayName={job.name}", "--format=json"]
        return [
            shlex.join(["gcloud", "storage", "cp", "--recursive", output, "."]),
            f"{shlex.join(describe)} > {DESCRIPTION_NAME}",
        ]

    def submit(self, plan: FleetPlan, job: NodeJob) -> None:
        """Do nothing: the user runs the commands."""

    def poll(self, jobs: Sequence[NodeJob]) -> list[JobStatus]:
        return [_progress(job) for job in jobs]

    def cancel(self, job: NodeJob) -> None:
        command = shlex.join([*self._jobs("cancel"), "JOB_ID"])
        raise InputError(f"You submit Vertex AI's jobs, so you cancel them: {command}")

    def _scheduling(self, plan: FleetPlan) -> dict[str, object]:
        timeout_s, machine = plan.deadline_s + WIND_UP_S, self.site.machine_type
        scheduling: dict[str, object] = {"timeout": f"{timeout_s}s", "disableRetries": True}
        if machine not in FLEX_START_MACHINES:
            return scheduling
        if timeout_s > _LONGEST_FLEX_START_S:
            raise InputError(f"{machine} needs flex-start, whose jobs last at most 7 days.")
        return scheduling | {"strategy": "FLEX_START", "maxWaitDuration": f"{plan.max_wait_s}s"}

    def _jobs(self, verb: str) -> list[str]:
        return ["gcloud", "ai", "custom-jobs", verb, f"--region={self.site.region}"]

    def _folder(self, job: NodeJob) -> str:
        """Return the job's gs:// folder. Its name must be simple: Vertex AI expands $(NAME)."""
        if not _BUCKET.fullmatch(self.site.bucket):
            raise InputError(
                "--bucket is gs://BUCKET/FOLDER, in letters, digits, '.', '_' and '-'. "
                "A bucket's name has no capitals."
            )
        return f"{self.site.bucket.rstrip('/')}/{job.name}"

    def _cards(self) -> tuple[str, int]:
        machine, card, count = self.site.machine_type, self.site.accelerator, self.site.gpus
        if machine in MACHINES:
            own_card, own_count = MACHINES[machine]
            if (card or own_card, count or own_count) != (own_card, own_count):
                raise InputError(f"{machine} always has {own_count} x {own_card}.")
            return own_card, own_count
        if not _N1.fullmatch(machine):
            raise InputError(f"--machine-type is an n1 type or one of {', '.join(MACHINES)}.")
        if card not in N1_CARDS:
            raise InputError(f"{machine} needs an --accelerator: {', '.join(N1_CARDS)}.")
        if (count or 1) not in N1_CARDS[card]:
            raise InputError(f"--gpus for {card} is one of {', '.join(map(str, N1_CARDS[card]))}.")
        return card, count or 1


def _progress(job: NodeJob) -> JobStatus:
    found = _description(job)
    if found is None:
        receipt = read_receipt(job.output)
        stage: Stage = "ended" if receipt and receipt.ended else "queued"
        return JobStatus(stage, f"Its {DESCRIPTION_NAME} has not been brought back")
    submitted, started, ended = map(
        _timestamp, (found.create_time, found.start_time, found.end_time)
    )
    if ended:
        stage = "ended"
    elif started:
        stage = "running"
    else:
        stage = "queued"
    return JobStatus(
        stage,
        f"Vertex AI says {found.state} {found.error.get('message', '')}".strip(),
        submitted=submitted,
        started=started,
        ended=ended,
    )


def _timestamp(moment: datetime | None) -> float | None:
    if moment is None:
        return None
    return moment.timestamp()


def _description(job: NodeJob) -> _Description | None:
    """Read the saved output of `gcloud ai custom-jobs describe` or `list`."""
    path = job.folder / DESCRIPTION_NAME
    if not path.exists():
        return None
    text = read_text(path, max_bytes=16 << 20, what="job's description")
    try:
        found = msgspec.json.decode(text, type=_Description | list[_Description])
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not what gcloud prints with --format=json: {error}.") from None
    listed = found if isinstance(found, list) else [found]
    return next((each for each in listed if each.display_name == job.name), None)
