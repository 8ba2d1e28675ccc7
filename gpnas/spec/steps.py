"""Calling preprocessing primitives, and finding the shape of what they return."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpnas.errors import InvalidCandidate
from gpnas.registry import Primitive
from gpnas.spec.candidate import Params
from gpnas.types import Shape, State

PROBE_EXAMPLES = 6


@dataclass(eq=False, slots=True)
class Call:
    name: str


running: set[Call] = set()  # for a worker to notice a step that hangs


def fit_step(primitive: Primitive, params: Params, inputs: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    assert primitive.fit
    try:
        state = {name: np.asarray(value) for name, value in primitive.fit(inputs, labels, **dict(params)).items()}
    except Exception as error:
        raise InvalidCandidate(f"fitting {primitive.name} raised {error!r}") from error
    if any(value.dtype == object for value in state.values()):
        raise InvalidCandidate(f"fitting {primitive.name} must return plain arrays")
    return state


def apply_step(primitive: Primitive, params: Params, inputs: Sequence[np.ndarray], state: State | None) -> np.ndarray:
    """Run a step on one example. It gets copies, since its inputs may be cached or shared with other steps."""
    fitted = {} if state is None else {"state": state}
    running.add(call := Call(primitive.name))
    try:
        result = primitive.function(*(value.copy() for value in inputs), **fitted, **dict(params))
    except Exception as error:
        raise InvalidCandidate(f"{primitive.name} raised {error!r} on shape {inputs[0].shape}") from error
    finally:
        running.discard(call)
    if not isinstance(result, np.ndarray):
        raise InvalidCandidate(f"{primitive.name} returned {type(result).__name__}, not an array")
    if primitive.output == "image" and result.ndim == 2:
        result = result[..., None]  # OpenCV drops a lone channel
    if result.ndim != (3 if primitive.output == "image" else 1) or not result.size:
        raise InvalidCandidate(f"{primitive.name} returned shape {result.shape}, which is no {primitive.output}")
    result = result.astype(np.float32, copy=False)
    if not np.isfinite(result).all():
        raise InvalidCandidate(f"{primitive.name} returned values that are not finite")
    return result


def reads_labels(primitive: Primitive, params: Params, shapes: Sequence[Shape]) -> bool:
    """Whether other labels give a fitted step another state."""
    examples, order = (
        np.random.default_rng(0).random((PROBE_EXAMPLES, *shapes[0]), np.float32),
        np.arange(PROBE_EXAMPLES),
    )
    one, other = (fit_step(primitive, params, examples.copy(), own) for own in (order % 2, order // 3))
    return one.keys() != other.keys() or any(one[name].tobytes() != other[name].tobytes() for name in one)


def probe_step(primitive: Primitive, params: Params, shapes: Sequence[Shape]) -> Shape:
    """A step's output shape may depend only on its input shapes and genes, so noise reveals it."""
    rng = np.random.default_rng(0)
    state = None
    if primitive.fit:
        examples = rng.random((PROBE_EXAMPLES, *shapes[0]), np.float32)
        state = fit_step(primitive, params, examples, np.arange(PROBE_EXAMPLES) % 2)
    return apply_step(primitive, params, [rng.random(shape, np.float32) for shape in shapes], state).shape
