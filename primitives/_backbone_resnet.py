"""ResNets (He et al., 2016), with the deep stems, grouped convolutions and excitation of their later versions."""

from typing import Any

from ._backbone_ops import Conv, Ops, Shapes, Stage, chain, convolution, excitation, max_pooling, numbered


def resnet(shapes: Shapes) -> tuple[Stage, ...]:
    def conv(name: str, norm: str, stride: int = 1, activation: Any = "relu", groups: int = 1) -> Stage:
        filters, _, *kernel = shapes[f"{name}.weight"]
        return convolution(Conv(name, norm, filters, (kernel[0], kernel[1]), stride, activation, groups=groups))

    def block(name: str, stride: int) -> Stage:
        if f"{name}.conv3.weight" in shapes:
            groups = shapes[f"{name}.conv1.weight"][0] // shapes[f"{name}.conv2.weight"][1]
            steps = [conv(f"{name}.conv1", f"{name}.bn1"), conv(f"{name}.conv2", f"{name}.bn2", stride, groups=groups)]
        else:
            steps = [conv(f"{name}.conv1", f"{name}.bn1", stride)]
        steps.append(conv(f"{name}.conv{len(steps) + 1}", f"{name}.bn{len(steps) + 1}", activation=None))
        if squeeze := shapes.get(f"{name}.se.fc1.weight"):
            steps.append(excitation(f"{name}.se.fc1", f"{name}.se.fc2", squeeze[0], ("relu", "sigmoid")))
        branch, shortcut, down = chain(*steps), chain(), f"{name}.downsample"
        if f"{down}.0.weight" in shapes:
            shortcut = conv(f"{down}.0", f"{down}.1", stride, None)
        elif f"{down}.1.weight" in shapes:
            pooling = [lambda ops, x: ops.average_pool(x)] * (stride > 1)
            shortcut = chain(*pooling, conv(f"{down}.1", f"{down}.2", 1, None))

        def run(ops: Ops[Any], x: Any) -> Any:
            y = branch(ops, x)
            return ops.add(shortcut(ops, x), y, relu=True)

        return run

    if "conv1.weight" in shapes:
        stem = conv("conv1", "bn1", 2)
    else:
        stem = chain(conv("conv1.0", "conv1.1", 2), conv("conv1.3", "conv1.4"), conv("conv1.6", "bn1"))
    pooling = conv("maxpool.0", "maxpool.1", 2) if "maxpool.0.weight" in shapes else max_pooling(3, padded=True)
    *groups, (first, *rest) = (
        [block(name, 2 if group > 1 and not at else 1) for at, name in enumerate(numbered(shapes, f"layer{group}"))]
        for group in (1, 2, 3, 4)
    )
    return tuple(chain(*steps) for steps in ([stem, pooling], *groups, [first], rest) if steps)


def _resnet18() -> Shapes:
    shapes = {"conv1.weight": (64, 3, 7, 7)}
    for group, filters in enumerate((64, 128, 256, 512), 1):
        shapes |= {f"layer{group}.{block}.conv{at}.weight": (filters, -1, 3, 3) for block in (0, 1) for at in (1, 2)}
        shapes |= {f"layer{group}.0.downsample.0.weight": (filters, -1, 1, 1)} if group > 1 else {}
    return shapes


RESNET18 = resnet(_resnet18())
