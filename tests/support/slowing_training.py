"""A pytest plugin that makes each of PyTorch's training steps take longer than the one before."""

from pytest_gpuaccept.running.workers import Workers

QUICK_PASSES = 4  # the trial, the warm-up and the first that are timed
GROWTH_S = 0.5


def delay_gradients():
    import itertools
    import time

    import torch

    grad, passes = torch.autograd.grad, itertools.count(1)

    def slowing(*args):
        time.sleep(GROWTH_S * max(0, next(passes) - QUICK_PASSES))
        return grad(*args)

    torch.autograd.grad = slowing


def pytest_configure():
    hold = Workers.hold

    def hold_and_delay(self, stations, role):
        worker = hold(self, stations, role)
        if role.name == "torch":
            worker.call(delay_gradients, timeout_s=60)
        return worker

    Workers.hold = hold_and_delay
