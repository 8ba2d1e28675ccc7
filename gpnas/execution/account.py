"""Where a run's time went."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpnas.search.trial import Trial

PHASES = {
    "prepare": "preprocessing",
    "build": "building and tracing",
    "trace": "building and tracing",
    "train": "training",
    "solve": "solving",
    "score": "scoring",
}
ORDER = ("start-up", "loading", *dict.fromkeys(PHASES.values()), "failed trials", "saving and testing", "idle")


def account(trials: Iterable[Trial], workers: int, seconds: float, stages: Mapping[str, float]) -> dict[str, float]:
    """Seconds that add up to the run's. A training counts for the share of the workers that it held.

    `stages` has the times during which nothing trained.
    """
    spent: defaultdict[str, float] = defaultdict(float)
    for trial in trials:
        share = min(1.0, trial.cores / workers)
        if trial.error and not trial.seconds:
            spent["failed trials"] += share * (trial.ended - trial.started)
        for phase, name in PHASES.items():
            spent[name] += share * trial.seconds.get(phase, 0.0)
    # Champions share their cores, so together they may claim more than there was.
    scale = min(1.0, max(0.0, seconds - sum(stages.values())) / (sum(spent.values()) or 1))
    spent = defaultdict(float, {name: scale * own for name, own in spent.items()} | dict(stages))
    spent["idle"] = max(0.0, seconds - sum(spent.values()))
    return {name: round(spent[name], 1) for name in ORDER}
