"""A score with its interval and its count, as text. Importing this is quick."""

from collections.abc import Mapping
from math import sqrt
from typing import Any

Scores = dict[str, Any]  # numbers; a saved classifier's have tables too
LOSSES = ("loss", "bce", "fid", "frechet")  # scores that fall towards 0; every trial has at least one
SMOOTH_ERROR = "smooth_error"  # stands in for the error where a trial has it
FID_BACKBONE, FID_SIDE, FRECHET_SAMPLES = "inception_v3", 299, 1000
FID_SECONDS = 0.35  # modelled, for one image
Z = 1.959964  # for 95%
ERRORS = {"error": "accuracy", "balanced_error": "balanced_accuracy"}  # the score behind each of these objectives


def loss_of(scores: Mapping[str, float]) -> float:
    return next(scores[name] for name in LOSSES if name in scores)


def wilson(share: float, count: float) -> list[float]:
    """Wilson's 95% interval. Unlike a bootstrap's, it does not close up where every answer is right."""
    centre, half = count * share + Z**2 / 2, Z * sqrt(count * max(0.0, share * (1 - share)) + Z**2 / 4)
    return [
        max(0.0, min(share, (centre - half) / (count + Z**2))),
        min(1.0, max(share, (centre + half) / (count + Z**2))),
    ]


def interval(scores: Mapping[str, Any], name: str) -> list[float] | None:
    """A share's is at least Wilson's: a trial has no other, and gpnas 0.1 wrote narrower ones."""
    own = scores.get("intervals", {}).get(name)
    if name not in ERRORS.values() or not (count := scores.get("scored", scores.get("images"))):
        return own
    low, high = wilson(scores[name], count)
    return [min(low, own[0]), max(high, own[1])] if own else [low, high]


def leading(scores: Mapping[str, Any], objectives: list[str]) -> str:
    """The name of the score by which a run judges its models."""
    names = (*(ERRORS.get(name, name) for name in objectives), "accuracy", *LOSSES)
    return next(name for name in names if name in scores and name in (*ERRORS.values(), *LOSSES))


def headline(scores: Mapping[str, Any], name: str | None = None, bounds: list[float] | None = None) -> str:
    """Such as `91.2% (87.8% to 93.8%; n=346)`."""
    if not scores:
        return "-"
    name = name or leading(scores, [])
    form, label = (".1%", "") if name in ERRORS.values() else (".4g", f"{name} ")
    bounds, count = bounds or interval(scores, name), scores.get("images")
    notes = [" to ".join(format(one, form) for one in bounds or ()), f"n={count:,}" if count else ""]
    return f"{label}{scores[name]:{form}}" + f" ({'; '.join(filter(None, notes))})" * any(notes)


def estimate(validation: Mapping[str, Any], test: Mapping[str, Any], objectives: list[str]) -> dict[str, Any]:
    """The score to expect on new images, going by a held-out split."""
    scores, how = (test, "the test split") if test else (validation, "the scores that chose it, which flatter")
    name = leading(scores, objectives)
    low, high = interval(scores, name) or (None, None)
    return {"metric": name, "value": scores[name], "low": low, "high": high, "images": scores.get("images"), "how": how}
