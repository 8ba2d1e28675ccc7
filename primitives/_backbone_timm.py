"""Any member of a supported timm family, from its architecture's name and the shapes of its weights."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gpnas

from ._backbone_builder import Builder
from ._backbone_convnext import convnext_of
from ._backbone_efficient import VARIANTS, efficient
from ._backbone_ops import Shapes, Stage, shape_rule
from ._backbone_resnet import resnet
from ._backbone_vit import transformer_of

# The patterns are strict, since a relative with another stride or activation has weights of the same shapes.
FAMILIES: dict[str, tuple[str, Callable[[str, Shapes], tuple[Stage, ...]]]] = {
    "ResNet (with ResNeXt, and the wide, SE and RS ones)": (
        r"(se|wide_)?resne(t|xt|trs)\d+[cdst]?(_2|_\d+x\d+d)?",
        lambda _, shapes: resnet(shapes),
    ),
    "MobileNet V2, V3 and V4, EfficientNet (with Lite, Edge and V2)": (f"(tf_)?({'|'.join(VARIANTS)})", efficient),
    "ConvNeXt (with V2)": (r"convnext(v2)?_[a-z]+(_ols|_hnf|_mlp)?", convnext_of),
    "ViT (with DINOv2 and CLIP)": (
        r"vit_(tiny|small|base|large|huge)_patch\d+_((clip_(quickgelu_)?)?\d+(_miil)?|(reg4_)?dinov2)",
        transformer_of,
    ),
}


def reader_for(architecture: str) -> Callable[[str, Shapes], tuple[Stage, ...]]:
    for pattern, reader in FAMILIES.values():
        if re.fullmatch(pattern, architecture):
            return reader
    raise gpnas.UserError(f"gpnas cannot build {architecture!r}. It has these timm families: {'; '.join(FAMILIES)}")


@dataclass
class Timm:
    """Its `build` and `shape` are a backbone's function and rule, which can be pickled."""

    architecture: str
    shapes: Shapes

    def __reduce__(self) -> tuple[Any, ...]:
        return Timm, (self.architecture, self.shapes)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        return reader_for(self.architecture)(self.architecture, self.shapes)

    def build(self, x: gpnas.Tensor, stage: int, weights: gpnas.Weights, trainable: bool) -> gpnas.Tensor:
        """A model from timm."""
        return self.stages[stage](Builder(weights, trainable), x)

    def shape(self, input_shape: gpnas.Shape, stage: int, trainable: bool) -> gpnas.Footprint:
        return shape_rule(self.stages)(input_shape, stage, trainable)
