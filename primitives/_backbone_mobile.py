"""MobileNetV2, MobileNetV3-Small and EfficientNet-B0: three arrangements of the inverted residual block."""

from dataclasses import dataclass
from typing import Any

from ._backbone_ops import Activation, Conv, Ops, Stage, chain, convolution


@dataclass(frozen=True)
class Block:
    """Expand, filter depthwise, squeeze and excite, project; add the input if its shape is kept."""

    name: str
    expanded: int | None  # None: no expansion
    filters: int
    kernel: int
    stride: int
    activation: Activation
    squeezed: int = 0  # 0: no squeeze and excite
    excitation: tuple[Activation, Activation] = ("relu", "hard_sigmoid")

    def __call__(self, ops: Ops[Any], x: Any) -> Any:
        name, y = f"blocks.{self.name}", x
        norms = (f"{name}.bn{number}" for number in (1, 2, 3))
        if self.expanded:
            y = ops.conv(y, Conv(f"{name}.conv_pw", next(norms), self.expanded, activation=self.activation))
        window = (self.kernel, self.kernel)
        y = ops.conv(y, Conv(f"{name}.conv_dw", next(norms), None, window, self.stride, self.activation))
        if self.squeezed:
            inner, outer = self.excitation
            gate = ops.conv(ops.squeeze(y), Conv(f"{name}.se.conv_reduce", None, self.squeezed, activation=inner))
            gate = ops.conv(gate, Conv(f"{name}.se.conv_expand", None, ops.channels(y), activation=outer))
            y = ops.multiply(y, gate)
        y = ops.conv(y, Conv(f"{name}.conv_pwl" if self.expanded else f"{name}.conv_pw", next(norms), self.filters))
        return ops.add(x, y) if self.stride == 1 and ops.channels(x) == self.filters else y


def _stem(filters: int, activation: Activation) -> Stage:
    return convolution(Conv("conv_stem", "bn1", filters, (3, 3), 2, activation))


MOBILENET_V3 = (
    chain(_stem(16, "hard_silu"), Block("0.0", None, 16, 3, 2, "relu", 8)),
    chain(Block("1.0", 72, 24, 3, 2, "relu"), Block("1.1", 88, 24, 3, 1, "relu")),
    chain(
        Block("2.0", 96, 40, 5, 2, "hard_silu", 24),
        Block("2.1", 240, 40, 5, 1, "hard_silu", 64),
        Block("2.2", 240, 40, 5, 1, "hard_silu", 64),
    ),
    chain(Block("3.0", 120, 48, 5, 1, "hard_silu", 32), Block("3.1", 144, 48, 5, 1, "hard_silu", 40)),
    chain(
        Block("4.0", 288, 96, 5, 2, "hard_silu", 72),
        Block("4.1", 576, 96, 5, 1, "hard_silu", 144),
        Block("4.2", 576, 96, 5, 1, "hard_silu", 144),
    ),
    convolution(Conv("blocks.5.0.conv", "blocks.5.0.bn1", 576, activation="hard_silu")),
)


def _sixfold(groups: list[tuple[int, int, int, int]], activation: Activation, excite: bool) -> tuple[Stage, ...]:
    """Seven groups of (blocks, filters, kernel, stride), all but the first expanding by six, in six stages."""
    steps, channels = [], 32
    for group, (count, filters, kernel, stride) in enumerate(groups):
        blocks = []
        for index in range(count):
            expanded, squeezed = 6 * channels if group else None, channels // 4 if excite else 0
            name, step = f"{group}.{index}", 1 if index else stride
            blocks.append(Block(name, expanded, filters, kernel, step, activation, squeezed, (activation, "sigmoid")))
            channels = filters
        steps.append(chain(*blocks))
    head = convolution(Conv("conv_head", "bn2", 1280, activation=activation))
    return chain(_stem(32, activation), *steps[:2]), *steps[2:6], chain(steps[6], head)


MOBILENET_V2 = _sixfold(
    [(1, 16, 3, 1), (2, 24, 3, 2), (3, 32, 3, 2), (4, 64, 3, 2), (3, 96, 3, 1), (3, 160, 3, 2), (1, 320, 3, 1)],
    "relu6",
    excite=False,
)

EFFICIENTNET_B0 = _sixfold(
    [(1, 16, 3, 1), (2, 24, 3, 2), (2, 40, 5, 2), (3, 80, 3, 2), (3, 112, 5, 1), (4, 192, 5, 2), (1, 320, 3, 1)],
    "silu",
    excite=True,
)
