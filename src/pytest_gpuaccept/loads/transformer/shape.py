"""The transformer's size for a card, and the FLOPs and memory that a training step takes."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.limits.tensor_cores import has_tensor_cores

DecoderPrecision = Literal["bf16", "fp16", "fp32"]

HEAD_WIDTH = 128
_MEMORY_SHARE = 0.85  # the rest is for the context, the allocator's gaps and a desktop
# From so many GiB on: the width, the sequences in a batch, and their length.
_SIZES = ((36, 4096, 8, 2048), (14, 2048, 4, 2048), (0, 1024, 4, 1024))
# Bytes for a weight with its gradient and AdamW's two moments, and for a stored activation.
# Under fp16 the weights stay in fp32, beside a copy.
_BYTES: dict[DecoderPrecision, tuple[int, int]] = {"bf16": (8, 2), "fp16": (18, 3), "fp32": (16, 4)}
_BYTES_A_LOGIT = 14  # itself, its logarithm and two gradients


class DecoderShape(Struct, frozen=True, kw_only=True):
    """The transformer's precision and size, and the size of its batch."""

    precision: DecoderPrecision
    layers: int
    width: int
    sequences: int
    length: int

    @property
    def hidden(self) -> int:
        """The inner width of the feed-forward layer: 11,008 at width 4,096, as in Llama 2 7B."""
        return self.width * 43 // 16

    @property
    def vocabulary(self) -> int:
        return 8 * self.width

    @property
    def tokens(self) -> int:
        return self.sequences * self.length

    @property
    def flops_a_token(self) -> int:
        """The FLOPs of the forward and backward pass for one token.

        Causal attention counts half.
        """
        weights = self.layers * self._layer_weights + self.vocabulary * self.width
        return 6 * (weights + self.layers * self.length * self.width)

    @property
    def memory_bytes(self) -> int:
        """An estimate of the peak memory use of a training step."""
        a_weight, an_activation = _BYTES[self.precision]
        weights = self.layers * self._layer_weights + 2 * self.vocabulary * self.width
        activations = self.layers * (8 * self.width + 4 * self.hidden) * an_activation
        return weights * a_weight + self.tokens * (activations + self.vocabulary * _BYTES_A_LOGIT)

    @property
    def variant(self) -> str:
        size = f"{self.layers} layers of {self.width}, {self.sequences} x {self.length} tokens"
        return f"{self.precision}, {size}"

    @property
    def _layer_weights(self) -> int:
        return self.width * (4 * self.width + 3 * self.hidden)

    def tflops(self, tokens_per_s: float) -> float:
        return tokens_per_s * self.flops_a_token / 1e12

    def smaller(self) -> "DecoderShape | None":
        """Return the shape to try when memory has run out; None if there is none."""
        if self.layers > 1:
            return replace(self, layers=self.layers * 3 // 4)
        if self.sequences > 1:
            return replace(self, sequences=self.sequences // 2)
        return None


ON_CPU = DecoderShape(precision="fp32", layers=2, width=HEAD_WIDTH, sequences=2, length=32)


def shape_for(name: str, capability: tuple[int, int], memory_bytes: int) -> DecoderShape:
    """Return the transformer with the most layers that fits in this memory.

    Memory is rounded to whole GiB, so that cards of one model get the same size.
    """
    precision: DecoderPrecision = "fp32"
    if capability >= (8, 0):
        precision = "bf16"
    elif has_tensor_cores(capability, name):
        precision = "fp16"
    gib = round(memory_bytes / 2**30)
    _, width, sequences, length = next(size for size in _SIZES if gib >= size[0])
    shape = DecoderShape(
        precision=precision, layers=1, width=width, sequences=sequences, length=length
    )
    room = _MEMORY_SHARE * gib * 2**30
    while True:
        deeper = replace(shape, layers=shape.layers + 1)
        if deeper.memory_bytes > room:
            return shape
        shape = deeper
