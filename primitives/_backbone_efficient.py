"""Any MobileNet from V2 to V4, and any EfficientNet: timm builds them all from numbered groups of blocks."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from ._backbone_mobile import inverted
from ._backbone_ops import (
    Activation,
    Conv,
    Ops,
    Shapes,
    Stage,
    chain,
    convolution,
    excitation,
    in_stages,
    numbered,
    residual,
)


@dataclass(frozen=True)
class Variant:
    """What the shapes of the weights do not tell."""

    strides: tuple[int, ...]  # of each group
    activation: Activation
    relu_groups: int = 0  # the first ones, which have ReLU instead
    gating: tuple[Activation, Activation] = ("silu", "sigmoid")
    first_skips: bool = True  # whether the first group's blocks add their input


SEVEN = (1, 2, 2, 2, 1, 2, 1)
HARD: tuple[Activation, Activation] = ("relu", "hard_sigmoid")
VARIANTS = {
    r"mobilenetv2_\d+d?|efficientnet_lite\d": Variant(SEVEN, "relu6"),
    r"mobilenetv3_large_\d+d?": Variant(SEVEN, "hard_silu", 3, HARD),
    r"mobilenetv3_small_\d+": Variant((2, 2, 2, 1, 2, 1), "hard_silu", 2, HARD),
    r"mobilenetv3_large_minimal_\d+": Variant(SEVEN, "relu"),
    r"mobilenetv3_small_minimal_\d+": Variant((2, 2, 2, 1, 2, 1), "relu"),
    r"mobilenetv4_(conv_(small|medium|large)(_\d+)?|hybrid_medium)": Variant((2, 2, 2, 2, 1), "relu"),
    r"mobilenetv4_hybrid_large": Variant((2, 2, 2, 2, 1), "gelu"),
    r"efficientnet_(b\d|l2)(_pruned)?|efficientnetv2_(rw_)?(b\d|[tsml]|xl)": Variant(SEVEN, "silu"),
    r"efficientnet_e[sml](_pruned)?": Variant(SEVEN, "relu", first_skips=False),
}
FROM_TENSORFLOW = r"tf_.*|efficientnet_b\d_pruned"


def efficient(architecture: str, shapes: Shapes) -> tuple[Stage, ...]:
    variant = next(own for name, own in VARIANTS.items() if re.fullmatch(name, architecture.removeprefix("tf_")))
    ported = re.fullmatch(FROM_TENSORFLOW, architecture)
    blocks = Blocks(shapes, variant, partial(Conv, epsilon=1e-3, symmetric=False) if ported else Conv)
    groups = [
        [
            blocks.block(name, group, 1 if at else variant.strides[group])
            for at, name in enumerate(numbered(shapes, own))
        ]
        for group, own in enumerate(numbered(shapes, "blocks"))
    ]
    groups[0].insert(0, blocks.conv("conv_stem", "bn1", 2, variant.activation))
    if "bn2.weight" in shapes:  # otherwise this convolution follows the pooling, as a part of the classifier
        groups[-1].append(blocks.conv("conv_head", "bn2", 1, variant.activation))
    return in_stages([chain(*group) for group in groups])


@dataclass(frozen=True)
class Blocks:
    """Tells each block's kind by the names of its arrays."""

    shapes: Shapes
    variant: Variant
    make: Any  # Conv, with this variant's padding and epsilon

    def width(self, name: str) -> int:
        """0 if there is no such layer."""
        return self.shapes.get(f"{name}.weight", (0,))[0]

    def conv(self, name: str, norm: str | None, stride: int = 1, activation: Activation = None, **more: Any) -> Stage:
        filters, reads, *kernel = self.shapes[f"{name}.weight"]
        conv = self.make(name, norm, None if reads == 1 else filters, tuple(kernel), stride, activation, **more)
        return convolution(conv)

    def block(self, name: str, group: int, stride: int) -> Stage:
        variant, squeezed = self.variant, self.width(f"{name}.se.conv_reduce")
        activation = "relu" if group < variant.relu_groups else variant.activation
        skip = stride == 1 and (variant.first_skips or group > 0)
        if depthwise := self.shapes.get(f"{name}.conv_dw.weight"):
            inner, outer = self.width(f"{name}.conv_pw"), self.width(f"{name}.conv_pwl")
            sizes = inner if outer else None, outer or inner, depthwise[2], stride
            return inverted(name.removeprefix("blocks."), *sizes, activation, squeezed, variant.gating, self.make, skip)
        if self.width(f"{name}.conv"):  # only EfficientNetV2 gives these a skip
            return residual(self.conv(f"{name}.conv", f"{name}.bn1", stride, activation), skip and activation == "silu")
        if self.width(f"{name}.conv_exp"):
            steps = [self.conv(f"{name}.conv_exp", f"{name}.bn1", stride, activation)]
            if squeezed:
                steps.append(excitation(f"{name}.se.conv_reduce", f"{name}.se.conv_expand", squeezed, variant.gating))
            return residual(chain(*steps, self.conv(f"{name}.conv_pwl", f"{name}.bn2")), skip)
        scale = f"{name}.layer_scale.gamma" if f"{name}.layer_scale.gamma" in self.shapes else None
        if self.width(f"{name}.attn.query.proj"):
            return residual(self._attention(name, scale))
        return residual(self._universal(name, stride, activation, scale), skip)

    def _universal(self, name: str, stride: int, activation: Activation, scale: str | None) -> Stage:
        """The universal inverted bottleneck (Qin et al., 2024), which may lack either depthwise convolution."""
        parts: dict[str, dict[str, Any]] = {
            "dw_start": {"stride": 1 if self.width(f"{name}.dw_mid.conv") else stride},
            "pw_exp": {"activation": activation},
            "dw_mid": {"stride": stride, "activation": activation},
            "pw_proj": {"scale": scale},
        }
        parts = {f"{name}.{part}": options for part, options in parts.items() if self.width(f"{name}.{part}.conv")}
        return chain(*(self.conv(f"{part}.conv", f"{part}.bn", **options) for part, options in parts.items()))

    def _attention(self, name: str, scale: str | None) -> Stage:
        """Multi-query attention, whose keys and values may come from a smaller map."""

        def projection(part: str) -> Stage:
            own = f"{name}.attn.{part}"
            down = [self.conv(f"{own}.down_conv", f"{own}.norm", 2)] if self.width(f"{own}.down_conv") else []
            return chain(*down, self.conv(f"{own}.proj", None, bias=False, scale=scale if part == "output" else None))

        *inputs, output = map(projection, ("query", "key", "value", "output"))
        heads = self.width(f"{name}.attn.query.proj") // self.width(f"{name}.attn.key.proj")

        def run(ops: Ops[Any], x: Any) -> Any:
            x = ops.batch_norm(x, f"{name}.norm")
            queries, keys, values = (part(ops, x) for part in inputs)
            return output(ops, ops.attention(queries, keys, values, heads))

        return run
