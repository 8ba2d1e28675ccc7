"""Bring a new image to the units that a model was trained in. It goes by that image alone, and never guesses."""

from typing import NamedTuple

import numpy as np

from gpnas.errors import UserError

OVERSHOOT = 0.25  # of a range; resampling and sharpening go a little past its ends
DIM = 8  # fractions that stay under this may be of white, or of one grey level
MOST_CLIPPED = 0.05  # of an image's values
WHITES = 2 ** np.arange(8, 17, 2) - 1


def white_level(highest: float) -> int:
    """Cameras put 10 to 14 bits in a 16-bit file. This is white at the least depth that holds a value."""
    return int(WHITES[np.searchsorted(WHITES, min(highest, WHITES[-1]))])


def lies_within(low: float, high: float, white: float) -> bool:
    return low >= -OVERSHOOT * white and high <= (1 + OVERSHOOT) * white


class Scale(NamedTuple):
    """Of the training images."""

    kind: type[np.generic]  # uint8, uint16 or float32
    low: float
    high: float
    dim: bool  # some of them lay within 0..1, so a new one that does is merely dark

    @property
    def white(self) -> int | None:
        """None for floats in units of their own."""
        if self.kind is not np.float32:
            return white_level(self.high)
        fitting = (one for one in (1, 255) if lies_within(self.low, self.high, one) and self.high > OVERSHOOT * one)
        return next(fitting, None)

    def convert(self, image: np.ndarray, from_file: bool) -> np.ndarray:
        """An 8-bit picture is left as it is, since every model knows its white."""
        own_units = self.kind is np.float32 and not self.white
        if image.dtype == np.uint8 and (from_file or not own_units):
            return image
        low, high = float(image.min()), float(image.max())
        factor = 1.0 if low == high == 0 else self._factor(image, low, high)
        if factor is None:
            raise UserError(
                f"its values run from {low:g} to {high:g} ({image.dtype}), and the model learnt from {self.low:g} to"
                f" {self.high:g} ({np.dtype(self.kind)}), so its scale is unclear: give it on that scale, or in 8 bits"
            )
        if factor == 1 and image.dtype == self.kind:
            return image
        values = image * np.float32(factor)
        if self.kind is np.float32:
            return values
        return np.rint(values).clip(0, np.iinfo(self.kind).max).astype(self.kind)  # type: ignore[type-var]

    def _factor(self, image: np.ndarray, low: float, high: float) -> float | None:
        white, floats = self.white, self.kind is np.float32
        fractions = image.dtype == np.float32 and lies_within(low, high, 1)
        if white is None or (self.kind is np.uint16 and not fractions):
            # Floats up to 255 may be an 8-bit picture, or a dark one of the model's own depth.
            doubtful = fractions if floats else image.dtype == np.float32 and high <= 255 < (white or 0)
            if doubtful and not self.dim and self.high > DIM:
                return None
            return 1 if self._fits(image, low, high) else None
        if self.kind is np.uint16:
            return white if white == WHITES[-1] else None
        if image.dtype == np.uint16:
            if high > WHITES[-2] or not (image % 257).any():  # no lesser depth holds it, or it was widened from 8 bits
                return white / 65535
            return 1 if floats and white == 255 and high <= 255 else None
        whole = bool((image == np.rint(image)).all())
        if fractions:
            return 1 if white == 1 or (self.dim and (floats or whole)) else None if whole else white
        if lies_within(low, high, 255) and (whole or (high > DIM and np.median(image[image != 0]) > 1 + OVERSHOOT)):
            return white / 255
        return 1 if floats and self._fits(image, low, high) else None

    def _fits(self, image: np.ndarray, low: float, high: float) -> bool:
        least, most = 2 * self.low - self.high, 2 * self.high - self.low
        return (least <= low and high <= most) or float(np.mean((image < least) | (image > most))) <= MOST_CLIPPED
