"""Run a candidate's preprocessing steps on stacks of images."""

from collections.abc import Callable, Mapping

import numpy as np

from gpnas.data.images import resize, to_unit
from gpnas.errors import InvalidCandidate
from gpnas.registry import Catalogue
from gpnas.spec.candidate import IMAGE, Candidate, Step, fit_side
from gpnas.spec.steps import apply_step
from gpnas.types import State


def at_resolution(stack: np.ndarray, resolution: int) -> np.ndarray:
    """Sequences are always at their working size."""
    return resize(stack, fit_side(stack.shape[1:], resolution)) if stack.ndim == 4 else stack


def run_step(
    catalogue: Catalogue,
    step: Step,
    stacks: list[np.ndarray],
    state: State | None,
    checkpoint: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """`checkpoint` is called before each image, and may raise to stop a slow step."""
    results = []
    for inputs in zip(*map(to_unit, stacks), strict=True):
        checkpoint()
        results.append(apply_step(catalogue[step.op], step.params, inputs, state))
    if len({result.shape for result in results}) > 1:
        raise InvalidCandidate(f"{step.op} returns different shapes for images of one size")
    return np.stack(results)


def stages(
    catalogue: Catalogue, candidate: Candidate, states: Mapping[Step, State], stack: np.ndarray
) -> dict[Step, np.ndarray]:
    """What each step makes of a stack of working-size images, sources first."""
    values = {IMAGE: at_resolution(stack, candidate.recipe.resolution)}
    for source in (step for end in candidate.inputs for step in end.walk() if step.params and not step.inputs):
        values[source] = at_resolution(stack, int(dict(source.params)["resolution"]))
    for step in candidate.steps:
        values[step] = run_step(catalogue, step, [values[source] for source in step.inputs], states.get(step))
    return values


def preprocess(
    catalogue: Catalogue, candidate: Candidate, states: Mapping[Step, State], stack: np.ndarray
) -> list[np.ndarray]:
    """The network's inputs."""
    values = stages(catalogue, candidate, states, stack)
    return [to_unit(values[step]) for step in candidate.inputs]
