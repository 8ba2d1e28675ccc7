"""How hard a candidate is scored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fidelity:
    images: int  # distinct training images, counting each cached orientation
    samples: int  # images shown, with repeats; none in closed form
    validation: int  # images scored
    seconds: float | None = None  # if set, the job is squeezed to end by then
    cores: int = 1
    final: bool = False  # make what would be shipped: a compact head, and on small data a model of all the images
