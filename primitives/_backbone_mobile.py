"""MobileNetV2, MobileNetV3 and EfficientNet-B0: arrangements of the inverted residual block."""

from collections.abc import Callable

from ._backbone_ops import Activation, Conv, Stage, chain, convolution, excitation, in_stages, residual


def inverted(
    name: str,
    expanded: int | None,
    filters: int,
    kernel: int,
    stride: int,
    activation: Activation,
    squeezed: int = 0,
    gating: tuple[Activation, Activation] = ("relu", "hard_sigmoid"),
    conv: Callable[..., Conv] = Conv,
    skip: bool = True,
) -> Stage:
    """Expand, filter depthwise, squeeze and excite, project. It may lack the first and the third."""
    name, steps = f"blocks.{name}", []
    norms = (f"{name}.bn{number}" for number in (1, 2, 3))
    if expanded:
        steps.append(convolution(conv(f"{name}.conv_pw", next(norms), expanded, activation=activation)))
    steps.append(convolution(conv(f"{name}.conv_dw", next(norms), None, (kernel, kernel), stride, activation)))
    if squeezed:
        steps.append(excitation(f"{name}.se.conv_reduce", f"{name}.se.conv_expand", squeezed, gating))
    steps.append(convolution(conv(f"{name}.conv_pwl" if expanded else f"{name}.conv_pw", next(norms), filters)))
    return residual(chain(*steps), skip and stride == 1)


def _stem(filters: int, activation: Activation) -> Stage:
    return convolution(Conv("conv_stem", "bn1", filters, (3, 3), 2, activation))


MOBILENET_V3 = (
    chain(_stem(16, "hard_silu"), inverted("0.0", None, 16, 3, 2, "relu", 8)),
    chain(inverted("1.0", 72, 24, 3, 2, "relu"), inverted("1.1", 88, 24, 3, 1, "relu")),
    chain(
        inverted("2.0", 96, 40, 5, 2, "hard_silu", 24),
        inverted("2.1", 240, 40, 5, 1, "hard_silu", 64),
        inverted("2.2", 240, 40, 5, 1, "hard_silu", 64),
    ),
    chain(inverted("3.0", 120, 48, 5, 1, "hard_silu", 32), inverted("3.1", 144, 48, 5, 1, "hard_silu", 40)),
    chain(
        inverted("4.0", 288, 96, 5, 2, "hard_silu", 72),
        inverted("4.1", 576, 96, 5, 1, "hard_silu", 144),
        inverted("4.2", 576, 96, 5, 1, "hard_silu", 144),
    ),
    convolution(Conv("blocks.5.0.conv", "blocks.5.0.bn1", 576, activation="hard_silu")),
)

MOBILENET_V3_LARGE = (
    chain(
        _stem(16, "hard_silu"),
        inverted("0.0", None, 16, 3, 1, "relu"),
        inverted("1.0", 64, 24, 3, 2, "relu"),
        inverted("1.1", 72, 24, 3, 1, "relu"),
    ),
    chain(
        inverted("2.0", 72, 40, 5, 2, "relu", 24),
        *(inverted(name, 120, 40, 5, 1, "relu", 32) for name in ("2.1", "2.2")),
    ),
    chain(
        inverted("3.0", 240, 80, 3, 2, "hard_silu"),
        *(inverted(f"3.{at}", width, 80, 3, 1, "hard_silu") for at, width in enumerate((200, 184, 184), 1)),
    ),
    chain(inverted("4.0", 480, 112, 3, 1, "hard_silu", 120), inverted("4.1", 672, 112, 3, 1, "hard_silu", 168)),
    chain(
        inverted("5.0", 672, 160, 5, 2, "hard_silu", 168),
        *(inverted(name, 960, 160, 5, 1, "hard_silu", 240) for name in ("5.1", "5.2")),
    ),
    convolution(Conv("blocks.6.0.conv", "blocks.6.0.bn1", 960, activation="hard_silu")),
)


def _sixfold(groups: list[tuple[int, int, int, int]], activation: Activation, excite: bool) -> tuple[Stage, ...]:
    """Seven groups of (blocks, filters, kernel, stride), all but the first expanding by six, in six stages."""
    steps, channels = [], 32
    for group, (count, filters, kernel, stride) in enumerate(groups):
        blocks = []
        for index in range(count):
            expanded, squeezed = 6 * channels if group else None, channels // 4 if excite else 0
            name, step = f"{group}.{index}", 1 if index else stride
            blocks.append(
                inverted(name, expanded, filters, kernel, step, activation, squeezed, (activation, "sigmoid"))
            )
            channels = filters
        steps.append(chain(*blocks))
    head = convolution(Conv("conv_head", "bn2", 1280, activation=activation))
    return in_stages([_stem(32, activation), *steps[:6], chain(steps[6], head)])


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
