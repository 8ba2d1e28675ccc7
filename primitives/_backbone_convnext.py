"""ConvNeXt (Liu et al., 2022), and its second version (Woo et al., 2023)."""

from ._backbone_ops import Conv, Shapes, Stage, chain, convolution, layer_norm, numbered, residual


def convnext_of(architecture: str, shapes: Shapes) -> tuple[Stage, ...]:
    groups = numbered(shapes, "stages")
    depths = [len(numbered(shapes, f"{group}.blocks")) for group in groups]
    widths = [shapes[f"{group}.blocks.0.norm.weight"][0] for group in groups]
    overlap = shapes["stem.0.weight"][0] if "stem.2.weight" in shapes else 0  # channels between a stem's two 3x3s
    second, epsilon = architecture.startswith("convnextv2"), 1e-5 if architecture.endswith("xxlarge") else 1e-6

    def block(name: str, width: int) -> Stage:
        return residual(
            chain(
                convolution(Conv(f"{name}.conv_dw", None, None, (7, 7))),
                layer_norm(f"{name}.norm", epsilon),
                convolution(Conv(f"{name}.mlp.fc1", None, 4 * width, activation="gelu")),
                *[lambda ops, x: ops.response_norm(x, f"{name}.mlp.grn")] * second,
                convolution(Conv(f"{name}.mlp.fc2", None, width, scale=None if second else f"{name}.gamma")),
            )
        )

    def entrance(group: int) -> Stage:
        if group:
            name = f"stages.{group}.downsample"
            conv = Conv(f"{name}.1", None, widths[group], (2, 2), 2, padded=False)
            return chain(layer_norm(f"{name}.0", epsilon), convolution(conv))
        stem = [Conv("stem.0", None, widths[0], (4, 4), 4, padded=False)]
        if overlap:
            stem = [Conv("stem.0", None, overlap, (3, 3), 2), Conv("stem.1", None, widths[0], (3, 3), 2)]
        return chain(*map(convolution, stem), layer_norm(f"stem.{len(stem)}", epsilon))

    stages = []
    for group, (depth, width) in enumerate(zip(depths, widths, strict=True)):
        blocks = [block(f"stages.{group}.blocks.{at}", width) for at in range(depth)]
        middle = depth // 2 if group > 1 else depth  # the last two groups hold most of the weights
        stages += [[entrance(group), *blocks[:middle]], blocks[middle:]]
    return tuple(chain(*steps) for steps in stages if steps)
