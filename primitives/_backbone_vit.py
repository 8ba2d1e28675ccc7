"""Vision transformers (Dosovitskiy et al., 2021), for an input of any size. Each stage ends in a map of patches."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from gpnas.types import MOST_STAGES

from ._backbone_ops import (
    Activation,
    Conv,
    Ops,
    Positions,
    Shapes,
    Stage,
    chain,
    convolution,
    layer_norm,
    numbered,
    residual,
)

HEAD_WIDTHS = {1280: 80, 1408: 88}  # by the model's width; 64 in the others


@dataclass(frozen=True)
class Transformer:
    patch: int
    width: int
    depth: int
    hidden: int
    positions: Positions
    layer_scale: bool = False
    query_bias: bool = True
    clip: bool = False  # it normalises the embedded patches
    activation: Activation = "gelu"

    @property
    def epsilon(self) -> float:
        return 1e-5 if self.clip else 1e-6

    def stages(self) -> tuple[Stage, ...]:
        ends = sorted({self.depth * stage // MOST_STAGES for stage in range(MOST_STAGES + 1)})
        return tuple(self._stage(start, stop) for start, stop in pairwise(ends))

    def _stage(self, start: int, stop: int) -> Stage:
        """The last repeats the class token at each patch, in further channels, where any pooling finds it."""
        blocks, positions = chain(*(self._block(f"blocks.{at}") for at in range(start, stop))), self.positions
        kernel = self.patch, self.patch
        patches = Conv("patch_embed.proj", None, self.width, kernel, self.patch, padded=False, bias=not self.clip)

        def run(ops: Ops[Any], x: Any) -> Any:
            if not start:
                x = ops.embed(ops.conv(x, patches), positions)
                x = ops.layer_norm(x, "norm_pre", self.epsilon) if self.clip else x
            rows, width, _ = ops.shape(x)
            height = rows - positions.rows(width)
            tokens = blocks(ops, ops.reflow(x, 1, height * width + positions.tokens))
            if stop < self.depth:
                return ops.reflow(tokens, rows, width)
            x = ops.reflow(tokens := ops.layer_norm(tokens, "norm", self.epsilon), height, width)
            return ops.concatenate(x, ops.tile(ops.reflow(tokens, 1, 1, height * width), height, width))

        return run

    def _block(self, name: str) -> Stage:
        first, second = (f"{name}.ls{at}.gamma" if self.layer_scale else None for at in (1, 2))
        inputs = [Conv(f"{name}.attn.qkv", None, self.width, bias=self.query_bias, part=(at, 3)) for at in range(3)]

        def attention(ops: Ops[Any], x: Any) -> Any:
            queries, keys, values = (ops.conv(x, conv) for conv in inputs)
            y = ops.attention(queries, keys, values, self.width // HEAD_WIDTHS.get(self.width, 64))
            return ops.conv(y, Conv(f"{name}.attn.proj", None, self.width, scale=first))

        perceptron = chain(
            layer_norm(f"{name}.norm2", self.epsilon),
            convolution(Conv(f"{name}.mlp.fc1", None, self.hidden, activation=self.activation)),
            convolution(Conv(f"{name}.mlp.fc2", None, self.width, scale=second)),
        )
        return chain(residual(chain(layer_norm(f"{name}.norm1", self.epsilon), attention)), residual(perceptron))


def transformer_of(architecture: str, shapes: Shapes) -> tuple[Stage, ...]:
    width, _, patch, _ = shapes["patch_embed.proj.weight"]
    return Transformer(
        patch,
        width,
        len(numbered(shapes, "blocks")),
        shapes["blocks.0.mlp.fc1.weight"][0],
        Positions(*(shapes.get(name, (0, 0))[1] for name in ("cls_token", "reg_token"))),
        "blocks.0.ls1.gamma" in shapes,
        "blocks.0.attn.qkv.bias" in shapes,
        "norm_pre.weight" in shapes,
        "quick_gelu" if "quickgelu" in architecture else "gelu",
    ).stages()


DINOV2_SMALL = Transformer(14, 384, 12, 1536, Positions(), layer_scale=True).stages()
