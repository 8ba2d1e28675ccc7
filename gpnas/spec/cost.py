"""Modelled time, in seconds on one reference core. A timed run scales it by the speed that it measures."""

from dataclasses import dataclass
from math import prod

from gpnas.registry import Primitive
from gpnas.types import Footprint, Shape

PER_MAC = 0.05e-9
PER_ACTIVATION = 1.5e-9
PER_UPDATED_WEIGHT = 12e-9
PER_STEP = 2e-3
TRAINING_PASSES = 3  # forward, and backward for inputs and for weights
BFLOAT16_SHARE = 0.6  # of the time that must go on multiply-adds, for bfloat16 to pay on a CPU
BFLOAT16_SPEED_UP = 1.55
SETUP_PER_LAYER, SETUP_PER_STAGE = 0.08, 0.4  # a training step itself counts as a stage
SETUP_PER_PASS = 3 * SETUP_PER_STAGE  # it traces no gradient
GPU_STEP, GPU_SETUP = 0.4e-3, 10.0  # real seconds to launch a step; times as long to set up, as XLA compiles


@dataclass(frozen=True)
class Machine:
    """What a timed run knows of its workers, beside their speed."""

    bfloat16: bool = False  # a CPU that trains in it where it suits
    gpu_speed: float | None = None

    @property
    def host(self) -> float:
        """Work that stays on the processor is no faster for a GPU, so it counts this many times."""
        return self.gpu_speed or 1.0

    @property
    def per_step(self) -> float:
        return GPU_STEP * self.gpu_speed if self.gpu_speed else PER_STEP

    @property
    def setup(self) -> float:
        return GPU_SETUP * self.gpu_speed if self.gpu_speed else 1.0


@dataclass(frozen=True)
class Cost:
    prepare: float  # per image: preprocessing and frozen layers, paid once and cached
    forward: float  # per image: the layers that train
    step: float  # per batch: the optimizer and the call itself
    setup: float  # building and tracing
    judging: float = 0.0  # per image: scoring an answer
    solve: float = 0.0  # per image: fitting a ridge head to ship

    def per_sample(self, batch_size: int) -> float:
        return TRAINING_PASSES * self.forward + self.step / batch_size

    @property
    def per_prediction(self) -> float:
        return self.prepare + self.forward + self.judging


def layer_seconds(footprint: Footprint) -> float:
    return PER_MAC * footprint.macs + PER_ACTIVATION * (footprint.activations or prod(footprint.shape))


def solve_seconds(features: int) -> float:
    """An image's share of the scatter matrix, whose side the head bounds."""
    return PER_MAC * min(features, 4096) ** 2 / 2


def muon_seconds(footprint: Footprint) -> float:
    """Orthogonalising a convolution's update takes about seven products with its Gram matrix."""
    return PER_MAC * 7 * footprint.parameters * footprint.shape[-1] * (len(footprint.shape) == 3)


def step_seconds(primitive: Primitive, shape: Shape) -> float:
    """Scale the declared cost, which is for 64x64 RGB, and add the price of caching the result."""
    return 1e-6 * (primitive.cost + 20) * (0.5 + 0.75 * prod(shape) / (64 * 64 * 3))
