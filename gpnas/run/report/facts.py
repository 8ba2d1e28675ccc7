"""What a report says of one run."""

import csv
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import groupby
from statistics import mean
from typing import Any

from gpnas.execution.journal import read_trials
from gpnas.files import read_versioned
from gpnas.run.directory import Member, Result, RunDirectory
from gpnas.search.trial import SCREEN, Trial
from gpnas.spec.candidate import Candidate, Step
from gpnas.spec.scores import LOSSES, leading
from gpnas.training.jobs import GALLERY

COMPARTMENTS = ("susceptible", "infected", "hospitalised", "recovered", "vaccinated", "dead", "quarantined")
MOST_EXPRESSIONS = 2000  # the best trials keep their text, so that the file stays small
LEAST_USES = 2
CALLED = re.compile(r"\w+(?=\()")


def gather(result: Result, run: RunDirectory) -> dict[str, Any]:
    trials = read_trials(run.journal)
    score = leading(result.best.validation, [name for name in result.objectives if name != "loss"])
    sign = -1 if score in LOSSES else 1
    scored = [trial for trial in trials if not trial.error]
    merit = {one.id: sign * one.on_merit().validation[score] for one in scored if one.rung == SCREEN}
    screened = sorted((one for one in trials if one.rung == SCREEN), key=lambda trial: trial.number)
    candidates = {trial.id: trial.candidate for trial in trials if trial.candidate}
    worded = set(sorted(merit, key=merit.__getitem__)[-MOST_EXPRESSIONS:])
    return {
        **{key: value for key, value in result.to_json().items() if key not in ("best", "front")},
        "name": str(result.directory),
        "score": score,
        "front": [
            {
                **asdict(member),
                "diagram": _diagram(Candidate.from_json(candidates.get(member.id) or _saved_candidate(result, member))),
                "figures": figures,
                "headlines": result.headlines(member),
            }
            for member, figures in zip(result.front, _figures(result, run), strict=True)
        ],
        "points": [
            [one.id, one.rung, one.ended, one.parameters, one.macs, round(one.validation[score], 5)] for one in scored
        ],
        "expressions": {trial.id: trial.expression[:2000] for trial in screened if trial.id in worded},
        "operators": _operators(screened, merit),
        "primitives": _primitives(screened, merit),
        "failures": Counter(trial.error[:300] for trial in trials if trial.error).most_common(20),
        "views": list(_views(screened)),
    }


def _saved_candidate(result: Result, member: Member) -> dict[str, Any]:
    return read_versioned(result.directory / member.path / "pipeline.json")["candidate"]


def _diagram(candidate: Candidate) -> dict[str, Any]:
    """Nodes in order, each with the positions of those that it reads."""
    steps: list[Step] = list(dict.fromkeys(step for source in candidate.inputs for step in source.walk()))
    places = [*map(steps.index, candidate.inputs), *range(len(steps), len(steps) + len(candidate.layers))]
    nodes = [("step", step.op, step.params, list(map(steps.index, step.inputs))) for step in steps]
    nodes += [("layer", one.op, one.params, [places[at] for at in one.inputs]) for one in candidate.layers]
    read = {at for *_, inputs in nodes for at in inputs}
    return {"nodes": nodes, "outputs": [at for at in places if at not in read], "recipe": asdict(candidate.recipe)}


def _figures(result: Result, run: RunDirectory) -> list[list[list[Any]]]:
    """Each model's, with its image's name in place of that image's number."""
    paths = [result.directory / member.path / GALLERY for member in result.front]
    galleries: list[Any] = [json.loads(path.read_text(encoding="utf-8")) if path.exists() else [] for path in paths]
    wanted, names = {figure[-1] for gallery in galleries for figure in gallery} - {None}, {}
    if wanted and run.splits.exists():
        with run.splits.open(encoding="utf-8", errors="replace", newline="") as file:
            names = {at: row[0] for at, row in enumerate(csv.reader(file), -1) if at in wanted}
    return [[[*figure[:-1], names.get(figure[-1], "")] for figure in gallery] for gallery in galleries]


def _operators(screened: Sequence[Trial], merit: dict[str, float]) -> list[list[Any]]:
    """Each one's uses, the share of children that beat their parent, and their mean gain."""
    gains = defaultdict(list)
    for trial in screened:
        if trial.id in merit and trial.parent in merit:
            for name in set(trial.operators):
                gains[name].append(merit[trial.id] - merit[trial.parent])
    rows = [[name, len(own), mean(gain > 0 for gain in own), mean(own)] for name, own in gains.items()]
    return sorted(rows, key=lambda row: (-row[2], -row[1], row[0]))


def _primitives(screened: Sequence[Trial], merit: dict[str, float]) -> list[list[Any]]:
    """Each one's uses, and how far the mean score of candidates with it lies from that of those without."""
    users = defaultdict(list)
    for trial in (trial for trial in screened if trial.id in merit):
        if candidate := trial.candidate and Candidate.from_json(trial.candidate):
            ops = {step.op for step in candidate.steps} | {layer.op for layer in candidate.layers}
        else:
            ops = set(CALLED.findall(trial.expression))
        for op in ops:
            users[op].append(merit[trial.id])
    total = sum(merit.values())
    rows = [
        [op, len(own), sum(own) / len(own) - (total - sum(own)) / (len(merit) - len(own))]
        for op, own in users.items()
        if LEAST_USES <= len(own) < len(merit)
    ]
    return sorted(rows, key=lambda row: (-row[2], row[0]))


def _views(screened: Sequence[Trial]) -> Iterable[dict[str, Any]]:
    """The method's own record: charts of series over the generations, and lists of events."""
    generations = {number: list(own) for number, own in groupby(screened, lambda trial: trial.generation)}

    def chart(title: str, points: Iterable[tuple[str, int, float]], stacked: bool = False) -> list[dict[str, Any]]:
        series = defaultdict(list)
        for name, generation, value in points:
            series[name].append([generation, value])
        return [{"title": title, "series": series, "stacked": stacked}] if series else []

    def noted(*keys: str) -> Iterable[tuple[str, int, float]]:
        for number, own in generations.items():
            latest = {key: trial.notes[key] for trial in own for key in keys if key in trial.notes}
            yield from ((key, number, value) for key, value in latest.items())

    def counted(labels: Iterable[tuple[str, int]]) -> Iterable[tuple[str, int, float]]:
        return ((*key, count) for key, count in Counter(labels).items())

    species = ((f"species {one.notes['species']}", one.generation) for one in screened if "species" in one.notes)
    yield from chart("Species: members trained", counted(species), stacked=True)
    yield from chart("Pace: rounds of variation (TpG) and clones (NpI)", noted("rounds", "clones"))
    yield from chart("Compartments of the epidemic", noted(*COMPARTMENTS))
    if controlled := [trial for trial in screened if "controller" in trial.notes]:
        edits = ((one.operators[-1], one.generation) for one in controlled if one.operators)
        yield from chart("The controller's edits", counted(edits), stacked=True)
        yield from chart("The controller's size, in parameters", noted("controller"))
        if events := [[one.generation, edit] for one in controlled for edit in one.notes["self_edits"]]:
            yield {"title": "The controller's edits to itself", "events": events[-50:]}
    yield from chart("Candidates by origin", counted((one.origin, one.generation) for one in screened), stacked=True)
