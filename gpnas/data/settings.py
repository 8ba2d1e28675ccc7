"""The settings under `data`."""

import re
from typing import Any, Literal

from pydantic import Field, field_validator

from gpnas.data.image_files import MAX_UNREADABLE
from gpnas.spec.section import Section

READING = {"group", "labels", "magnification", "positive"}  # a model keeps these, to score new data in the same way


class DataSettings(Section):
    path: str | list[str] | None = Field(
        default=None,
        description="Class folders, a zip, a manifest, IDX or .npz files, a data set's name, or a list to join.",
    )
    group: str | Literal[False] | None = Field(
        default=None,
        description="Finds each image's [patient](histopathology.md#patients): a manifest's column, or a pattern.",
    )
    labels: Literal["binary", "subtype"] | None = Field(
        default=None, description="Label BreakHis images by their names: `binary`, or the eight classes of `subtype`."
    )
    magnification: list[Literal[40, 100, 200, 400]] | None = Field(
        default=None, min_length=1, description="Of the BreakHis images to use: 40, 100, 200, 400. Default: all."
    )
    positive: str | None = Field(
        default=None, coerce_numbers_to_str=True, description="Of two classes, the one that sensitivity is about."
    )
    validation: float = Field(
        default=0.15, gt=0, lt=0.5, description="Share held out for validation, if the data has none."
    )
    max_validation: int = Field(
        default=2000, ge=1, description="Caps that share, in images: each finalist scores them all."
    )
    test: float = Field(default=0.15, ge=0, lt=0.5, description="Share held out for the test, if the data has none.")
    cross_validate_below: int = Field(
        default=3000,
        ge=0,
        le=8000,
        description="With fewer images, [use them all](data.md#small-data). Giving `test` or `validation` makes it 0.",
    )
    near_copies: bool = Field(
        default=True, description="Keep [near copies](data.md#copies) on one side of every split, as exact ones are."
    )
    max_side: int = Field(default=224, ge=8, description="Caps the longer side of the working size, in pixels.")
    max_unreadable: float = Field(
        default=MAX_UNREADABLE, ge=0, lt=1, description="Share of the files that may be skipped as unreadable."
    )
    cache_gib: float = Field(
        default=0, ge=0, description="Keep this much of the [decoded files](data.md#speed) between runs."
    )
    frames: int = Field(
        default=10, ge=1, le=100, description="A frame predictor reads this many, and predicts as many."
    )
    moving_digits: bool = Field(default=False, description="Make its sequences by setting the data's images in motion.")

    @field_validator("magnification", mode="before")
    @classmethod
    def _as_numbers(cls, value: Any) -> Any:
        """BreakHis calls its folders 40X and so on."""
        if value is None:
            return None
        given = value if isinstance(value, list | tuple) else [value]
        return [int(match[1]) if (match := re.fullmatch(r"(\d+)[xX]", str(one))) else one for one in given]
