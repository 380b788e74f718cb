"""The PyTorch backend: its devices, and replicas that train in step.

One Python thread cannot launch eight cards' kernels fast enough, so each replica's forward and
backward pass is recorded once as a CUDA graph, and a step replays it with a single call.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.cuda import nccl

from . import network
from .backend import Product, Trainer
from .failures import cause_of, too_few_devices, without_nccl
from .network import Floats, Weights
from .replay import Sums
from .setup import TrainingSetup
from .torch_network import Tensor, build, views
from .torch_replay import PendingSums, conditions_on

_PASSES_BEFORE_RECORDING = 3  # cuDNN must have chosen its algorithms by then
_MOST_REPLICAS = 64


def versions() -> dict[str, str]:
    found = {"torch": torch.__version__, "torch CUDA": torch.version.cuda}
    if torch.cuda.is_initialized():
        found["cuDNN"] = torch.backends.cudnn.version()
    return {name: str(version) for name, version in found.items() if version}


def times_inverse(setup: TrainingSetup, matrix: Floats) -> Product:
    device = devices_for(setup)[0]
    values = torch.tensor(matrix, device=device)
    unchanged = torch.nn.init.dirac_(torch.empty(1, 1, 3, 3, device=device))
    product = torch.conv2d((values @ torch.linalg.inv(values))[None, None], unchanged, padding=1)
    return Product(product[0, 0].cpu().numpy(), str(product.device), product.device == device)


def trainer(setup: TrainingSetup, weights: Weights) -> Trainer:
    # Tuning chooses by the clock, so that two processes may compute different bits.
    torch.backends.cudnn.benchmark = not setup.replay
    torch.backends.cudnn.deterministic = bool(setup.replay)
    return _TorchTrainer(setup, weights)


def release_memory() -> None:
    with suppress(RuntimeError):  # after a fault every call fails, and the first error says more
        torch.cuda.empty_cache()


def devices_for(setup: TrainingSetup) -> list[Any]:
    """Return a device for each replica. Raise SoftwareError if PyTorch sees too few cards."""
    if setup.device == "cpu":
        return [torch.device("cpu")] * setup.replicas
    if torch.version.cuda:
        torch.cuda.init()  # says why, where the driver is too old; counting devices would not
    seen = torch.cuda.device_count()
    if seen < setup.replicas:
        raise too_few_devices(setup, seen)
    return [torch.device("cuda", index) for index in range(setup.replicas)]


def _recorded(work: Callable[[], None], device: Any, notes: list[str]) -> Callable[[], None]:
    """Capture `work` as a CUDA graph, and return a function that replays it.

    Return `work` itself on the CPU, or if the capture fails, which is then added to `notes`.
    """
    if device.type == "cpu":
        return work
    stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    pool = torch.cuda.graph_pool_handle()
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        for _ in range(_PASSES_BEFORE_RECORDING):
            work()
        try:
            # Left to itself, PyTorch would record every card on the first one's stream.
            with torch.cuda.graph(graph, pool, stream=stream):
                work()
        except RuntimeError as error:
            if "captur" not in str(error):
                raise
            _abandon(pool, device)
            notes.append(f"kernels are launched one by one, with no CUDA graph: {cause_of(error)}")
            return work

    def replay() -> None:
        with torch.cuda.device(device):
            graph.replay()

    return replay


def _abandon(pool: Any, device: Any) -> None:
    """Free the memory pool of a failed CUDA graph capture, which PyTorch would keep.

    PyTorch has no public call for this. `_cuda_endAllocateToPool` raises if PyTorch has already
    ended the capture, and the graph then releases the pool itself.
    """
    with suppress(AttributeError, RuntimeError):
        torch._C._cuda_endAllocateToPool(device.index, pool)
        torch._C._cuda_releasePool(device.index, pool)
    release_memory()


def sum_with_copies(tensors: Sequence[Tensor]) -> None:
    """All-reduce in place without NCCL: each device sums one slice, and copies it to the others."""
    sizes = network.shares(len(tensors[0]), len(tensors))
    for owner, parts in enumerate(zip(*(tensor.split(sizes) for tensor in tensors), strict=True)):
        total, others = parts[owner], parts[:owner] + parts[owner + 1 :]
        for part in others:
            total.add_(part.to(total.device))
        for part in others:
            part.copy_(total)


def _choose_all_reduce(trial: Sequence[Tensor], notes: list[str], *, tries_nccl: bool) -> Any:
    """Return the all-reduce to use: NCCL's if it works on `trial`, and otherwise copies."""
    if tries_nccl and len(trial) > 1 and trial[0].is_cuda:
        try:
            nccl.all_reduce(trial)
            return nccl.all_reduce
        except (AttributeError, RuntimeError) as error:
            notes.append(without_nccl(error))
    return sum_with_copies


class _TorchReplica:
    """One device's weights and batch."""

    def __init__(self, setup: TrainingSetup, first: Weights, index: int, device: Any) -> None:
        self._setup, self._index, self.device = setup, index, device
        self._first = [torch.tensor(array, device=device) for array in first]
        self.weights = kernels, norms = [flat.clone() for flat in self._first]
        kernels.grad, norms.grad = torch.zeros_like(kernels), torch.zeros_like(norms)
        self.loss = torch.zeros((), device=device)
        layers = network.Layers(setup.blocks)
        self._model = build(layers, kernels, norms, setup.data_format)
        self._gradients = views(layers, kernels.grad, norms.grad, setup.data_format)
        # The gradients come scaled and summed; the learning rate undoes both, at no cost.
        scale = network.loss_scale(setup.precision) * setup.replicas
        self.optimiser = torch.optim.SGD(
            [{"params": kernels, "weight_decay": setup.weight_decay * scale}, {"params": norms}],
            lr=setup.learning_rate / scale,
            momentum=setup.momentum,
            nesterov=setup.momentum > 0,
            fused=True,
        )
        images, labels = network.synthetic_batch(setup.batch_size, setup.image_px, index)
        dtype = torch.float16 if setup.precision == "fp16" else torch.float32
        channels_last = torch.from_numpy(images).permute(0, 3, 1, 2).to(device, dtype)
        self._images = channels_last if setup.data_format == "NHWC" else channels_last.contiguous()
        self._labels = torch.tensor(labels, device=device)
        self._tints = torch.tensor(network.tints_of(labels)).permute(0, 3, 1, 2).to(device, dtype)

    def reseed(self, seed: int) -> None:
        """Generate new images from the seed, in place, since the CUDA graph reads that memory."""
        generator = torch.Generator(self.device).manual_seed(seed * _MOST_REPLICAS + self._index)
        self._images.normal_(generator=generator).add_(self._tints)

    def backward(self) -> None:
        mixed = self._setup.precision == "fp16"
        # A graph may not keep autocast's cached copies of the weights, which change.
        with torch.autocast(self.device.type, torch.float16, enabled=mixed, cache_enabled=False):
            logits = self._model(self._images)
        loss = torch.nn.functional.cross_entropy(logits.float(), self._labels)
        scaled = loss * network.loss_scale(self._setup.precision)
        gradients = torch.autograd.grad(scaled, list(self._model.parameters()))
        torch._foreach_copy_(self._gradients, gradients)
        self.loss.copy_(loss.detach())

    def row_sums(self) -> Floats:
        return np.concatenate([flat.view(-1, network.ROW).sum(1).cpu() for flat in self.weights])

    def on_card(self) -> bool:
        if self.loss.device != self.device:
            return False
        # Two copies of the weights, the gradients and the velocities; activations come on top.
        return not self.loss.is_cuda or bool(
            torch.cuda.max_memory_allocated(self.device) > 4 * self.weights[0].nbytes
        )

    def restart(self) -> None:
        for weights, first in zip(self.weights, self._first, strict=True):
            weights.copy_(first)
        for state in self.optimiser.state.values():
            velocity = state.get("momentum_buffer")
            if velocity is not None:
                velocity.zero_()


class _TorchTrainer:
    def __init__(self, setup: TrainingSetup, first: Weights) -> None:
        self._setup, self._sums = setup, PendingSums()
        self._replicas = [
            _TorchReplica(setup, first, *place) for place in enumerate(devices_for(setup))
        ]
        self.notes: list[str] = []
        self._passes = [
            _recorded(each.backward, each.device, self.notes) for each in self._replicas
        ]
        each_replicas = ([flat.grad for flat in replica.weights] for replica in self._replicas)
        self._gradients = list(zip(*each_replicas, strict=True))
        self._all_reduce = _choose_all_reduce(
            self._gradients[0], self.notes, tries_nccl=setup.tries_nccl
        )

    def step(self) -> None:
        for backward in self._passes:
            backward()
        if self._setup.replay:
            self._sums.start("gradients", zip(*self._gradients, strict=True))
        for gradients in self._gradients:
            self._all_reduce(gradients)
        if self._setup.replay and len(self._replicas) > 1:
            self._sums.start("sum", zip(*self._gradients, strict=True))
        for replica in self._replicas:
            replica.optimiser.step()

    def loss(self) -> float:
        return sum(float(replica.loss) for replica in self._replicas) / len(self._replicas)

    def squared_kernels(self) -> float:
        kernels = self._replicas[0].weights[0]
        return float(kernels @ kernels)

    def row_sums(self) -> list[Floats]:
        return [replica.row_sums() for replica in self._replicas]

    def on_card(self) -> bool:
        return all(replica.on_card() for replica in self._replicas)

    def restart(self) -> None:
        for replica in self._replicas:
            replica.restart()

    def reseed(self, seed: int) -> None:
        if seed == 0:  # that is the batch that it began with
            return
        for replica in self._replicas:
            replica.reseed(seed)

    def sum_weights(self) -> None:
        self._sums.start("weights", (replica.weights for replica in self._replicas))

    def take_sums(self) -> list[Sums]:
        return self._sums.take()

    def memory_shortages(self) -> int:
        """Count the failed allocations, after which PyTorch may choose another cuDNN algorithm."""
        cards = (replica.device for replica in self._replicas if replica.loss.is_cuda)
        return sum(torch.cuda.memory_stats(card)["num_ooms"] for card in cards)

    def reset_memory_peaks(self) -> None:
        """Do nothing: PyTorch counts its failed allocations, so its peaks are not needed."""

    def near_memory_limit(self) -> tuple[int, ...]:
        return ()

    def conditions(self) -> str:
        model = f"ResNet-50, {self._setup.variant}, rate {self._setup.learning_rate}"
        libraries = f"{conditions_on(self._replicas[0].device)}; numpy {np.__version__}"
        return "; ".join([model, libraries, *self.notes[:1]])
