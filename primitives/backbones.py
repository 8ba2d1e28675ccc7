"""Pretrained backbones without their classifiers, built a stage at a time from timm's weights."""

from functools import partial

import gpnas

from ._backbone_builder import Builder
from ._backbone_classic import INCEPTION_V3, VGG16
from ._backbone_mobile import EFFICIENTNET_B0, MOBILENET_V2, MOBILENET_V3, MOBILENET_V3_LARGE
from ._backbone_ops import shape_rule
from ._backbone_resnet import RESNET18
from ._backbone_vit import DINOV2_SMALL

_from_timm = partial(
    gpnas.Pretrained,
    licence="Apache-2.0",
    trained_on="ImageNet-1k, whose terms of access allow only non-commercial research and education",
)


@gpnas.primitive(
    pretrained=_from_timm(
        "timm/mobilenetv3_small_100.lamb_in1k",
        revision="76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        stages=len(MOBILENET_V3),
    ),
    shape=shape_rule(MOBILENET_V3),
)
def mobilenet_v3(x: gpnas.Tensor, stage: int, weights: gpnas.Weights, trainable: bool) -> gpnas.Tensor:
    """MobileNetV3-Small (Howard et al., 2019), the fastest backbone."""
    return MOBILENET_V3[stage](Builder(weights, trainable), x)


@gpnas.primitive(
    pretrained=_from_timm(
        "timm/mobilenetv3_large_100.ra_in1k",
        revision="96f46a1c52932f27492dff66c72378eb99b443a7",
        stages=len(MOBILENET_V3_LARGE),
    ),
    shape=shape_rule(MOBILENET_V3_LARGE),
)
def mobilenet_v3_large(x: gpnas.Tensor, stage: int, weights: gpnas.Weights, trainable: bool) -> gpnas.Tensor:
    """MobileNetV3-Large (Howard et al., 2019), the most accurate for its cost."""
    return MOBILENET_V3_LARGE[stage](Builder(weights, trainable), x)


@gpnas.primitive(
    pretrained=_from_timm(
        "timm/vit_small_patch14_dinov2.lvd142m",
        revision="4610ca143709d58a633b6397a74412c2c3842454",
        stages=len(DINOV2_SMALL),
        licence="Apache-2.0 on the model card; the repository's config.json still says CC-BY-NC-4.0",
        trained_on="LVD-142M, images from the web that are not published",
    ),
    shape=shape_rule(DINOV2_SMALL),
)
def dinov2_small(x: gpnas.Tensor, stage: int, weights: gpnas.Weights, trainable: bool) -> gpnas.Tensor:
    """DINOv2 ViT-S/14 (Oquab et al., 2024), the most accurate backbone."""
    return DINOV2_SMALL[stage](Builder(weights, trainable), x)


@gpnas.primitive(
    pretrained=_from_timm(
        "timm/mobilenetv2_100.ra_in1k",
        revision="5afa12513b048c79b9147a5d210e9bdc50035481",
        stages=len(MOBILENET_V2),
        default=False,
    ),
    shape=shape_rule(MOBILENET_V2),
)
def mobilenet_v2(x: gpnas.Tensor, stage: int, weights: gpnas.Weights, trainable: bool) -> gpnas.Tensor:
    """MobileNetV2 (Sandler et al., 2018)."""
    return MOBILENET_V2[stage](Builder(weights, trainable), x)


@gpnas.primitive(
    pretrained=_from_timm(
        "timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        stages=len(RESNET18),
        default=False,
    ),
    shape=shape_rule(RESNET18),
)
def resnet18(x: gpnas.Tensor, stage: int, weights: gpnas.Weights, trainable: bool) -> gpnas.Tensor:
    """ResNet-18 (He et al., 2016)."""
    return RESNET18[stage](Builder(weights, trainable), x)


@gpnas.primitive(
    pretrained=_from_timm(
        "timm/efficientnet_b0.ra_in1k", revision="1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a", stages=len(EFFICIENTNET_B0)
    ),
    shape=shape_rule(EFFICIENTNET_B0),
)
def efficientnet_b0(x: gpnas.Tensor, stage: int, weights: gpnas.Weights, trainable: bool) -> gpnas.Tensor:
    """EfficientNet-B0 (Tan and Le, 2019)."""
    return EFFICIENTNET_B0[stage](Builder(weights, trainable), x)


@gpnas.primitive(
    pretrained=_from_timm(
        "timm/vgg16.tv_in1k",
        revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        licence="BSD-3-Clause",
        stages=len(VGG16),
        default=False,
    ),
    shape=shape_rule(VGG16),
)
def vgg16(x: gpnas.Tensor, stage: int, weights: gpnas.Weights, trainable: bool) -> gpnas.Tensor:
    """VGG-16 (Simonyan and Zisserman, 2015)."""
    return VGG16[stage](Builder(weights, trainable), x)


@gpnas.primitive(
    pretrained=_from_timm(
        "timm/inception_v3.tv_in1k",
        revision="393d84cc85c467d8fbc0dc81a65c04e87a32572c",
        stages=len(INCEPTION_V3),
        min_size=75,
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
        default=False,
    ),
    shape=shape_rule(INCEPTION_V3),
)
def inception_v3(x: gpnas.Tensor, stage: int, weights: gpnas.Weights, trainable: bool) -> gpnas.Tensor:
    """Inception-v3 (Szegedy et al., 2016)."""
    return INCEPTION_V3[stage](Builder(weights, trainable), x)
