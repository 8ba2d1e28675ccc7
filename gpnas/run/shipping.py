"""Save the front's models, score what was saved, and write the result."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpnas.errors import UserError, logger
from gpnas.evaluation.evaluator import Evaluator
from gpnas.evaluation.journal import Trial
from gpnas.evaluation.schedule import SCREEN
from gpnas.run.directory import Member, RunDirectory
from gpnas.spec.scores import estimate
from gpnas.training.jobs import ShipJob, TrialFailed

log = logger(__name__)


def ship(run: RunDirectory, evaluator: Evaluator, contenders: Sequence[Trial], test: bool, cores: int) -> list[Member]:
    """The front, best first, by the saved models' own validation scores."""
    splits = ("validation", "test") if test else ("validation",)
    saved = [trial for trial in contenders if (run.checkpoints / f"{trial.name}.npz").exists()]
    jobs = {}
    for trial in sorted(saved, key=lambda trial: -evaluator.plan_of(trial).cost.per_prediction):
        job = ShipJob(evaluator.plan_of(trial), trial.name, run.models / trial.name, splits, cores)
        jobs[trial.name] = trial, evaluator.trials.pool.submit("ship", job)
    shipped, tests = [], {}
    errors = [trial.error for trial in evaluator.trials.journal.trials.values() if trial.error]
    try:
        for trial, future in jobs.values():
            try:
                scores = future.result().unwrap()
            except (TrialFailed, UserError) as error:
                log.warning("model %s could not be saved: %s", trial.id, error)
                errors.append(str(error))
                continue
            # The latency that passed the limit and won the place stands; a second timing would only add noise.
            shipped.append(replace(trial, validation={**trial.validation, **scores["validation"]}))
            tests[trial.name] = scores.get("test", {})
    except BaseException:
        evaluator.trials.pool.abandon([future for _, future in jobs.values()])
        raise
    if not shipped:
        raise UserError(f"no model was trained: {errors[-1] if errors else 'no candidate was scored in time'}")
    return [
        Member(
            trial.id, trial.expression, trial.origin, trial.parameters, trial.macs,
            trial.validation, tests[trial.name], f"models/{trial.name}",
            estimate(trial.validation, tests[trial.name], list(evaluator.objectives.names)),
        )
        for trial in evaluator.objectives.front(shipped)
    ]  # fmt: skip


def ignored_classes(member: Member) -> Iterator[str]:
    scores = member.validation
    found = zip(scores.get("classes", ()), scores.get("by_class", {}).get("sensitivity", ()), strict=True)
    if missed := [str(name) for name, sensitivity in found if sensitivity == 0]:
        yield f"the best model recognises no validation image of {len(missed)} of the classes: {', '.join(missed[:12])}"


def tidy(run: RunDirectory, front: Sequence[Member]) -> None:
    """Delete the models that are not on the front."""
    for folder in run.models.iterdir():
        if f"models/{folder.name}" not in {member.path for member in front}:
            shutil.rmtree(folder)


def summarise(trials: Iterable[Trial], workers: int) -> tuple[int, int, int, float]:
    """Candidates, failures, generations, and how busy the workers were during the search."""
    trials = list(trials)
    screened = [trial for trial in trials if trial.rung == SCREEN]
    began, ended = min(trial.started for trial in screened), max(trial.ended for trial in screened)
    held = sum(max(0.0, min(trial.ended, ended) - trial.started) for trial in trials)
    busy = round(held / (workers * max(ended - began, 1e-3)), 3)
    failed = len({trial.id for trial in trials if trial.error})
    return len(screened), failed, len({trial.generation for trial in screened}), busy
