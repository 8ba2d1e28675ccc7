"""VGG-16 and Inception-v3."""

from ._backbone_ops import Conv, Pair, Stage, chain, convolution, max_pooling


def _plain(filters: int, *positions: int) -> Stage:
    convs = (Conv(f"features.{position}", None, filters, (3, 3), activation="relu") for position in positions)
    return chain(*map(convolution, convs), max_pooling(2))


VGG16 = (
    _plain(64, 0, 2),
    _plain(128, 5, 7),
    _plain(256, 10, 12, 14),
    _plain(512, 17, 19, 21),
    _plain(512, 24, 26, 28),
)


def _unit(name: str, filters: int, kernel: Pair = (1, 1), stride: int = 1, padded: bool = True) -> Stage:
    """Inception's convolution. None with a stride is padded."""
    conv = Conv(f"{name}.conv", f"{name}.bn", filters, kernel, stride, "relu", padded and stride == 1, epsilon=1e-3)
    return convolution(conv)


def _tower(name: str, *units: tuple[int, Pair], stride: int = 1) -> Stage:
    """Units of (filters, kernel), numbered from 1. The stride is the last one's."""
    return chain(
        *(
            _unit(f"{name}_{number}", filters, kernel, stride if number == len(units) else 1)
            for number, (filters, kernel) in enumerate(units, 1)
        )
    )


def _side_by_side(*branches: Stage) -> Stage:
    return lambda ops, x: ops.concatenate(*(branch(ops, x) for branch in branches))


def _pooled(name: str, filters: int) -> Stage:
    return chain(lambda ops, x: ops.smooth(x), _unit(f"{name}.branch_pool", filters))


POINT, SQUARE, ROW, COLUMN = (1, 1), (3, 3), (1, 7), (7, 1)


def _fine(name: str, pooled: int) -> Stage:
    return _side_by_side(
        _unit(f"{name}.branch1x1", 64),
        _tower(f"{name}.branch5x5", (48, POINT), (64, (5, 5))),
        _tower(f"{name}.branch3x3dbl", (64, POINT), (96, SQUARE), (96, SQUARE)),
        _pooled(name, pooled),
    )


def _factorised(name: str, width: int) -> Stage:
    return _side_by_side(
        _unit(f"{name}.branch1x1", 192),
        _tower(f"{name}.branch7x7", (width, POINT), (width, ROW), (192, COLUMN)),
        _tower(f"{name}.branch7x7dbl", (width, POINT), (width, COLUMN), (width, ROW), (width, COLUMN), (192, ROW)),
        _pooled(name, 192),
    )


def _coarse(name: str) -> Stage:
    def fork(prefix: str) -> Stage:
        return _side_by_side(_unit(f"{prefix}a", 384, (1, 3)), _unit(f"{prefix}b", 384, (3, 1)))

    return _side_by_side(
        _unit(f"{name}.branch1x1", 320),
        chain(_unit(f"{name}.branch3x3_1", 384), fork(f"{name}.branch3x3_2")),
        chain(_tower(f"{name}.branch3x3dbl", (448, POINT), (384, SQUARE)), fork(f"{name}.branch3x3dbl_3")),
        _pooled(name, 192),
    )


INCEPTION_V3 = (
    chain(
        _unit("Conv2d_1a_3x3", 32, SQUARE, 2),
        _unit("Conv2d_2a_3x3", 32, SQUARE, padded=False),
        _unit("Conv2d_2b_3x3", 64, SQUARE),
        max_pooling(3),
        _unit("Conv2d_3b_1x1", 80),
        _unit("Conv2d_4a_3x3", 192, SQUARE, padded=False),
    ),
    chain(max_pooling(3), _fine("Mixed_5b", 32), _fine("Mixed_5c", 64), _fine("Mixed_5d", 64)),
    chain(
        _side_by_side(
            _unit("Mixed_6a.branch3x3", 384, SQUARE, 2),
            _tower("Mixed_6a.branch3x3dbl", (64, POINT), (96, SQUARE), (96, SQUARE), stride=2),
            max_pooling(3),
        ),
        _factorised("Mixed_6b", 128),
        _factorised("Mixed_6c", 160),
    ),
    chain(_factorised("Mixed_6d", 160), _factorised("Mixed_6e", 192)),
    chain(
        _side_by_side(
            _tower("Mixed_7a.branch3x3", (192, POINT), (320, SQUARE), stride=2),
            _tower("Mixed_7a.branch7x7x3", (192, POINT), (192, ROW), (192, COLUMN), (192, SQUARE), stride=2),
            max_pooling(3),
        ),
        _coarse("Mixed_7b"),
    ),
    _coarse("Mixed_7c"),
)
