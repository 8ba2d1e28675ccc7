"""Save the front's models, score what was saved, and write the result."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from gpnas.data.dataset import Dataset
from gpnas.errors import UserError, logger
from gpnas.execution.pool import Done
from gpnas.methods.evaluator import Evaluator
from gpnas.run.directory import Member, RunDirectory
from gpnas.run.estimates import cross_validated
from gpnas.run.joining import Joined
from gpnas.search.trial import CLOSED_FORM, SCREEN, Trial
from gpnas.spec.joined import JOINED
from gpnas.spec.scores import SMOOTH_ERROR, estimate
from gpnas.training.jobs import ShipJob, TrialFailed

log = logger(__name__)


@dataclass(frozen=True)
class Shipment:
    jobs: dict[Future[Done], Trial]
    test: bool

    def done(self) -> bool:
        return all(job.done() for job in self.jobs)


class Shipper:
    def __init__(self, run: RunDirectory, evaluator: Evaluator, data: Dataset) -> None:
        self.run, self.evaluator, self.executor, self.data = run, evaluator, evaluator.executor, data

    def begin(self, contenders: Sequence[Trial], test: bool, joined: Joined | None = None) -> Shipment:
        evaluator, rungs, jobs = self.evaluator, self.evaluator.rungs, {}
        saved = {one.name: self.executor.weights(one).exists() for one in contenders}
        plans = [(one, evaluator.plan_of(one)) for one in contenders if saved[one.name] or one.scorer == CLOSED_FORM]
        run = [*(plan for _, plan in plans), *(joined.plan.members if joined else ())]
        tested, cores = min(map(rungs.tested, run), default=0) * test, evaluator.finals.lanes
        if joined:  # the slowest goes first
            job = ShipJob(joined.plan, "", self.run.models / joined.trial.name, tested, cores, factors=joined.factors)
            jobs[self.executor.pool.submit("ship", job)] = joined.trial
        for trial, plan in sorted(plans, key=lambda pair: -pair[1].cost.per_prediction):
            folder = self.run.models / trial.name
            job = ShipJob(plan, trial.name * saved[trial.name], folder, tested, cores, trial.images)
            jobs[self.executor.pool.submit("ship", job)] = trial
        return Shipment(jobs, test)

    def collect(self, shipment: Shipment) -> list[Member]:
        """The front, best first, by the saved models' own validation scores."""
        shipped, tests = [], {}
        errors = [trial.error for trial in self.executor.journal.trials.values() if trial.error]
        try:
            for job, trial in shipment.jobs.items():
                try:
                    scores = job.result().unwrap()
                except (TrialFailed, UserError) as error:
                    log.warning("model %s could not be saved: %s", trial.id, error)
                    errors.append(str(error))
                    continue
                # The latency that passed the limit and won the place stands; a second timing would only add noise.
                kept = {name: value for name, value in trial.validation.items() if name != SMOOTH_ERROR}
                shipped.append(replace(trial, validation={**kept, **scores["validation"]}))
                if trial.scorer == JOINED and trial.name not in self.executor.journal.trials:
                    numbers = {
                        name: own for name, own in shipped[-1].validation.items() if isinstance(own, int | float)
                    }
                    self.executor.journal.append(replace(trial, validation=numbers))
                tests[trial.name] = scores.get("test", {})
        except BaseException:
            self.executor.pool.abandon(shipment.jobs)
            raise
        if not shipped:
            raise UserError(f"no model was trained: {errors[-1] if errors else 'no candidate was scored in time'}")
        return [self._member(one, tests[one.name], shipment.test) for one in self.evaluator.objectives.front(shipped)]

    def _member(self, trial: Trial, test: dict, finished: bool) -> Member:
        expected = estimate(trial.validation, test, list(self.evaluator.objectives.names))
        if test and test.get("images", 0) < self.evaluator.rungs.scored("test") and "images" in test:
            expected["how"] = f"a sample of the test split's {self.data.sizes['test']:,}"
        elif not test and trial.right:
            expected = cross_validated(expected, trial, self.executor.journal.trials.values(), self.data)
        if finished and self.data.folds and not self.data.sizes["test"]:
            test = trial.validation
        facts = trial.id, trial.expression, trial.origin, trial.parameters, trial.macs
        return Member(*facts, trial.validation, test, f"models/{trial.name}", expected)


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
