"""The first generation: the paper's three-stage network, at a size that the budget can train."""

from collections.abc import Iterator
from dataclasses import replace

from gpnas.errors import InvalidCandidate
from gpnas.methods.evaluator import Evaluator
from gpnas.methods.morphism.history import Edit, History
from gpnas.methods.morphism.settings import MorphismSettings
from gpnas.methods.preparation import Preparation
from gpnas.spec.candidate import Recipe

# Resolution and the first stage's width, from the costliest down. The last three suit only a tight limit.
SIZES = ((96, 64), (64, 64), (64, 48), (64, 32), (48, 32), (32, 32), (32, 24), (32, 16), (32, 12), (24, 8))
TINY_SIZES = ((16, 4), (16, 2), (16, 1))
ROOM_TO_GROW = 1.2  # the final training could afford a network this many times as costly
DEEPER = (Edit("add_conv", (0, 1)), Edit("add_conv", (1, 1)))
RESIDUAL = (Edit("add_conv", (2, 1)), Edit("add_skip", (2, 0, 1)))
VARIANTS = (
    (1, "flip", RESIDUAL), (1, "flip", ()), (1, "shift", ()), (1, "dihedral", ()), (0.5, "mirror", ()),
    (0.25, "none", ()),
)  # fmt: skip


def recipe_of(settings: MorphismSettings) -> Recipe:
    return Recipe(settings.optimizer, settings.learning_rate, settings.batch_size)


def first_network(settings: MorphismSettings, evaluator: Evaluator) -> History:
    rungs, fitting, refusal = evaluator.rungs, None, None
    longest = max(evaluator.planner.image[:2])
    for side, width in (*SIZES, *TINY_SIZES):
        if fitting and (side, width) in TINY_SIZES:
            break
        recipe = replace(recipe_of(settings), resolution=min(settings.resolution or side, longest))
        widths = settings.widths or (width, 2 * width, 4 * width)
        history = History(Preparation(augmentation=settings.augmentation or "none"), recipe, widths)
        try:
            plan = evaluator.vet(history.morph.candidate, 1e9 if settings.widths or width <= 8 else 1.0)
        except InvalidCandidate as error:
            refusal = error
            continue
        fitting = history
        if ROOM_TO_GROW * rungs.strain(plan) <= 1:
            break
    if fitting is None:
        raise InvalidCandidate(f"the first network cannot be used: {refusal}")
    return fitting


def variants(first: History, settings: MorphismSettings) -> Iterator[History]:
    """A population starts from several depths, widths and augmentations, since a flip may change the class."""
    for scale, augmentation, more in VARIANTS:
        widths = tuple(max(1, round(scale * width)) for width in first.widths)
        preparation = Preparation(augmentation=settings.augmentation or augmentation)
        yield replace(first, widths=widths, preparation=preparation).then(*DEEPER, *more)
