"""Works out a job's status, and why it waits or ended, from its Job, its pod and its events."""

import time
from dataclasses import replace

from pytest_gpuaccept.fleet.jobs.engines.base import JobStatus
from pytest_gpuaccept.fleet.jobs.state import Attempt
from pytest_gpuaccept.reports.words import clip

from .manifest import CONTAINER
from .objects import Resource, ResourceStatus, StateDetail, StatusCondition

EVICTED = "Its pod was evicted"
SILENT = "Its node does not answer"
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError")
_BAD_IMAGES = ("InvalidImageName", "ErrImageNeverPull")
_PULL_RETRIES_S = 600  # a registry may throttle a fleet's pulls, but the pod holds the cards


def progress(
    attempt: Attempt, job: Resource | None, pod: Resource | None, refusal: str
) -> JobStatus:
    """Return a fleet job's status, from its Kubernetes Job and pod, either of which may be absent.

    `refusal` is why its pod could not be created, if that is known.
    """
    if pod is None:
        return _without_pod(attempt, job, refusal)
    status = of_pod(pod)
    if has_started(pod) and pod.status.start_time:  # from when it held the cards, pull included
        return replace(status, started=pod.status.start_time.timestamp())
    return status


def has_started(pod: Resource) -> bool:
    state = pod.container(CONTAINER)
    return bool(state.running or (state.terminated and state.terminated.started_at))


def eviction(pod: Resource) -> str:
    """Return a sentence on why the pod was evicted, or "" if it was not."""
    cause = pod.status if pod.status.reason == "Evicted" else pod.condition("DisruptionTarget")
    if not cause:
        return ""
    return clip(f"{EVICTED}: {cause.message or cause.reason}")


def _without_pod(attempt: Attempt, job: Resource | None, refusal: str) -> JobStatus:
    evicted = attempt.detail if attempt.detail.startswith(EVICTED) else ""
    if job is None:
        return JobStatus("ended", evicted or "Its Job was deleted")
    failure = job.condition("Failed")
    if failure:
        if failure.reason == "DeadlineExceeded":
            return JobStatus("ended", f"Its Job ran out of time. {attempt.detail}".strip())
        if failure.reason == "PodFailurePolicy":
            return JobStatus("ended", evicted or f"{EVICTED}, as by a drain or preemption")
    if failure or job.condition("Complete"):
        return JobStatus("ended", evicted or "Its pod was deleted before it was collected")
    if job.condition("Suspended"):
        return JobStatus("queued", "Its Job is suspended, as by a queue")
    if attempt.stage == "running":  # the Job controller has yet to notice
        return JobStatus("running", evicted)
    if "quota" in refusal:
        return JobStatus("queued", clip(f"The namespace's quota keeps its pod out: {refusal}"))
    if refusal:
        return JobStatus("queued", clip(f"The cluster refuses its pod: {refusal}"))
    return JobStatus("queued", attempt.detail)  # events expire


def of_pod(pod: Resource) -> JobStatus:
    """Return a job's status as its pod shows it."""
    state, evicted = pod.container(CONTAINER), eviction(pod)
    if state.terminated or pod.status.phase in ("Succeeded", "Failed"):
        return JobStatus("ended", evicted or _ending(pod))
    if not state.running:
        return _pending(pod)
    is_silent = pod.condition("Ready", "False") or pod.status.phase == "Unknown"
    silence = SILENT if is_silent else ""
    grace_ends = pod.metadata.deletion_timestamp
    if evicted and grace_ends and grace_ends.timestamp() < time.time():
        return JobStatus("ended", f"{evicted}. Its node went down, or does not answer")
    return JobStatus("running", evicted or silence)


def _ending(pod: Resource) -> str:
    ended = pod.container(CONTAINER).terminated
    if pod.status.reason or ended is None:  # such as UnexpectedAdmissionError, for a missing card
        return _said("Its node ended its pod", pod.status)
    if ended.reason == "OOMKilled":
        return "Its container ran out of memory: see --memory-gib"
    if ended.reason in ("Completed", "Error"):
        return ""
    return _said("Its container ended", ended)


def _pending(pod: Resource) -> JobStatus:
    unplaced = pod.condition("PodScheduled", "False")
    if unplaced:
        busy = "Insufficient" in unplaced.message
        why = unplaced.message.partition(" preemption:")[0] or unplaced.reason
        return JobStatus("queued", clip(f"Its pod stays pending: {why}"), busy)
    waiting = pod.container(CONTAINER).waiting
    if waiting is None:
        if pod.condition("PodScheduled") and not pod.status.start_time:
            return JobStatus("queued", "Its node has not taken its pod")
        return JobStatus("queued")
    if waiting.reason not in (*_PULL_FAILURES, *_BAD_IMAGES):
        return JobStatus("queued", _said("Its container has not started", waiting))
    since, why = pod.status.start_time, _said("Its image cannot be pulled", waiting)
    is_overdue = since is not None and time.time() - since.timestamp() > _PULL_RETRIES_S
    if waiting.reason in _BAD_IMAGES or is_overdue:
        return JobStatus("ended", why)
    return JobStatus("queued", why)


def _said(what: str, cause: StateDetail | StatusCondition | ResourceStatus) -> str:
    return clip(": ".join(filter(None, (what, cause.reason, cause.message))))
