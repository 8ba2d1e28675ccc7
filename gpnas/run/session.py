"""One process's work on a run directory: set up, search, finish."""

import random
import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from deap import base
from filelock import FileLock, Timeout

from gpnas import plugins
from gpnas.data.dataset import RUN_INDEX, SPLITS_TABLE, Dataset, prepare, read
from gpnas.data.labelled import Splits
from gpnas.errors import UserError, logger
from gpnas.evaluation.account import account
from gpnas.evaluation.budget import Budget, BudgetSpent, Decisions
from gpnas.evaluation.cluster import Cluster
from gpnas.evaluation.evaluator import Evaluator
from gpnas.evaluation.finals import Finals, timed_work
from gpnas.evaluation.journal import Journal, Trial
from gpnas.evaluation.objectives import UNASKED, Objectives, default_objectives
from gpnas.evaluation.pool import Dispatcher, Pool
from gpnas.evaluation.probes import Probes
from gpnas.evaluation.repair import repair
from gpnas.evaluation.schedule import SCREEN, UNTIMED_WORK, Schedule
from gpnas.evaluation.trials import Trials
from gpnas.methods import METHODS
from gpnas.run import choice, shipping
from gpnas.run.directory import Result, RunDirectory
from gpnas.run.progress import Progress
from gpnas.run.report import write_report
from gpnas.run.settings import Settings
from gpnas.spec.cost import Machine
from gpnas.spec.plan import Planner
from gpnas.spec.tasks import FID_SECONDS, TASKS
from gpnas.training.clinical import positive_class
from gpnas.training.environment import GPU_INSTALL
from gpnas.training.jobs import Device, TrialFailed, Workplace

log = logger(__name__)
LEAST_SECONDS = 15  # a shorter budget is planned as this one, so that some candidate fits it
MEASURE_SECONDS = 120
BROOD = 6  # children a generation, unless more workers need feeding


class Session(ExitStack):
    """A context that holds the lock and the workers. `arrays` is the data, where it has no path."""

    def __init__(
        self,
        run: RunDirectory,
        settings: Settings,
        sources: tuple[plugins.Source, ...],
        progress: Progress,
        started: float,
        arrays: Any = None,
    ) -> None:
        super().__init__()
        self.run, self.settings, self.sources, self.progress = run, settings, sources, progress
        self.started, self.arrays, self.method = started, arrays, METHODS[settings.method]
        self.method_settings, self.task = getattr(settings, self.method.section), TASKS[settings.task]

    def __enter__(self) -> Session:
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise
        return self

    def toolbox(self) -> base.Toolbox:
        random.seed(self.settings.seed)  # DEAP's operators draw on the global generator
        return self.method.toolbox(self.method_settings, self.chosen, self.evaluator)

    def search(self) -> Result:
        """Search and finish. Ctrl-C saves the best models so far, and then goes on its way."""
        self.callback(random.setstate, random.getstate())
        evaluator, timed = self.evaluator, self.budget.seconds is not None
        evaluator.promote = 0.0 if self.settings.training.epochs else self.settings.evaluation.promote
        evaluator.cutoff = self.finals.cutoff
        try:
            if not self.decisions.searched:
                self.progress.stage("searching")
                with suppress(BudgetSpent):
                    brood = max(BROOD, 3 * self.pool.size) if timed else BROOD
                    self.method.search(self.method_settings, self.toolbox(), brood)
            evaluator.recall()
            if not self.decisions.searched:
                self.finals.promote_last()
                self._decide(searched=True)
            return self.finish()
        except KeyboardInterrupt:
            if any(not trial.error for trial in self.journal.trials.values()):
                self.progress.stage("interrupted: saving the best models so far (Ctrl-C again to stop at once)")
                self._conclude(finished=False)
            raise

    def finish(self, individuals: Iterable[Any] | None = None) -> Result:
        """Train the front, of these individuals or of all, and write the result."""
        if individuals is not None:
            self.evaluator.evaluate_all(individuals := list(individuals))
            self.finals.among = set(map(self.evaluator.identify, individuals))
        self.progress.stage("training the finalists")
        self.finals.train()
        self.progress.stage("saving and testing the front")
        return self._conclude(finished=True)

    def _conclude(self, finished: bool) -> Result:
        began = monotonic()
        front = shipping.ship(self.run, self.evaluator, self.finals.contenders(), finished, self.finals.lanes)
        counts = shipping.summarise(self.journal.trials.values(), self.pool.size)
        seconds = round(self.budget.elapsed, 1)
        method, task, objectives = self.settings.method, self.settings.task, list(self.evaluator.objectives.names)
        warnings = [*self.decisions.warnings, *self.warnings, *shipping.ignored_classes(front[0])]
        self._count("saving and testing", monotonic() - began)
        spent = account(self.journal.trials.values(), self.pool.size, seconds, self.decisions.stages)
        notes = warnings, spent, self.decisions.left_out_seeds
        result = Result(self.run.path, method, task, seconds, *counts, not finished, objectives, front, *notes)
        result.write()
        write_report([result], self.run.report)
        self._decide(finished=finished)
        shipping.tidy(self.run, front)
        return result

    def _decide(self, **changes: Any) -> None:
        vars(self.decisions).update(changes, elapsed=self.budget.elapsed)
        self.decisions.write(self.run.decisions)

    def _count(self, stage: str, seconds: float) -> None:
        self.decisions.stages[stage] = self.decisions.stages.get(stage, 0.0) + seconds

    def _set_up(self) -> None:
        settings = self.settings
        try:
            self.enter_context(FileLock(self.run.lock, blocking=False))
        except Timeout:
            raise UserError(f"another gpnas process is working on {self.run.path}") from None
        self.journal = Journal(self.run.journal)
        earlier = Decisions.read(self.run.decisions) if self.run.decisions.exists() else None
        spent = max([earlier.elapsed if earlier else 0.0, *(trial.ended for trial in self.journal.trials.values())])
        self.warnings: list[str] = []
        catalogue = plugins.load(self.sources)
        chosen = choice.choose(catalogue, settings)
        self.method.check(self.method_settings, chosen, catalogue, settings.task)
        if earlier:
            earlier.check_settings(settings.fingerprints())
            chosen = {name: entry for name, entry in chosen.items() if name in earlier.primitives}

        self.pool: Dispatcher = (
            Cluster(settings.cluster, settings.backend, settings.workers)
            if settings.cluster.address
            else Pool(settings.backend, settings.workers)
        )
        self.callback(self._clear_cache)
        self.callback(lambda: self.pool.close())
        began = monotonic()
        splits = self._read_data()  # before any download, which a mistake here would waste
        listed, fid = monotonic(), "fid" in (settings.objectives or ())
        required = bool(settings.backbones or earlier or fid)
        weights, lost = choice.fetch_weights(chosen, settings, required, self.progress.shown)
        self.chosen = {name: entry for name, entry in chosen.items() if not entry.pretrained or name in weights}
        fetching = monotonic() - listed
        self.started += fetching
        self.budget = Budget(settings.seconds, settings.trials, self.started - spent)
        self.progress.begin(self.budget)
        self.callback(self.progress.end)
        for warning in lost:
            log.warning(warning)
        data = self._load_data(splits, earlier)
        del splits
        loading = monotonic() - began - fetching
        self.decisions = earlier or Decisions(
            data.fingerprint, settings.fingerprints(), list(self.chosen), warnings=lost
        )
        self.decisions.accept_budget(self.budget)

        names = settings.objectives or default_objectives(data.labels("train"))
        objectives, training = Objectives(names, self.task, len(data.classes)), settings.training
        if training.balance is None:
            training = training.model_copy(
                update={"balance": 1.0 if objectives.error_name == "balanced_error" else 0.5}
            )
        measures = {*objectives.names, objectives.error_name} - set(UNASKED)
        measures |= {"latency"} if settings.limits.latency else set()
        if settings.cluster.address:
            self.progress.stage("waiting for a Dask worker, and sending it the data")
        device = self._meet_workers(Workplace(
            data.folder, self.run.cache / "features", self.run.checkpoints, int(settings.evaluation.cache_gib * 2**30),
            self.pool.size, training, self.sources, weights, tuple(sorted(measures)), settings.task,
            objectives.error_name == "balanced_error",
        ))  # fmt: skip
        probes = Probes(self.pool)
        choice.check_plugins(self.chosen, data.format.shape, probes)
        problem = data.format.shape, len(data.classes), probes.layer, self.task, data.frames, fid * FID_SECONDS
        self._make_evaluator(Planner(catalogue, *problem, probes.step), objectives, data, device)
        for name in repair(self.evaluator):
            self.progress.stage(f"the weights of {name} are damaged or gone: training it again")
        self._count("loading", loading)
        self._count("start-up", monotonic() - self.started - loading)
        self._decide()

    def _read_data(self) -> Splits | None:
        source = self.settings.data.path if self.arrays is None else self.arrays
        return None if source is None else read(source, self.task, self.settings.data, self.settings.seed)

    def _load_data(self, splits: Splits | None, earlier: Decisions | None) -> Dataset:
        self.progress.stage("loading the data")
        folder, index = self.run.cache / "data", self.run.index if earlier else None
        if splits:
            data = prepare(splits, self.task, self.settings.data, self.settings.seed, folder, index)
        elif (folder / "dataset.json").exists():
            data = Dataset.open(folder)
        else:
            raise UserError(
                "this run was given arrays, which it does not keep: pass them again to gpnas.resume(data=...)"
            )
        if earlier and data.fingerprint != earlier.fingerprint:
            raise UserError(f"the data has changed since the run began: {self.settings.data.path or 'the arrays'}")
        positive_class(data.classes, self.settings.data.positive)
        for warning in data.warnings:
            self._warn(warning)
        for name, kept in ((SPLITS_TABLE, self.run.splits), (RUN_INDEX, self.run.index)):
            if (folder / name).exists():
                (folder / name).replace(kept)
        sizes = ", ".join(f"{size:,} {split}" for split, size in data.sizes.items())
        kind = f"{len(data.classes)} classes" if data.classes else "sequences" if data.frames > 1 else "images"
        self.progress.stage(f"{kind} at {'x'.join(map(str, data.format.shape))}: {sizes}")
        return data

    def _make_evaluator(self, planner: Planner, objectives: Objectives, data: Dataset, device: Device) -> None:
        settings, seconds = self.settings, self.budget.seconds
        cores, speed = 1 if device.gpu else self.pool.hardware.cores, device.speed if seconds else 1.0
        if seconds:
            planner.machine = Machine(device.bfloat16, speed if device.gpu else None)
        self.progress.stage(f"{self.pool.size} {device.backend} workers on the {'GPU' if device.gpu else 'CPU'}")
        work = (
            self.decisions.work
            or settings.evaluation.work
            or (timed_work(max(seconds, LEAST_SECONDS), cores, speed) if seconds else UNTIMED_WORK)
        )
        self.decisions.work = work
        trials = Trials(
            self.pool, self.journal, self.run.checkpoints, self.budget, settings.seed, settings.limits.latency
        )
        trials.on_trial = self._report
        training, inherit = settings.training, settings.evaluation.inherit
        lengths = training.epochs, training.final_epochs, training.completed
        schedule = Schedule(data.sizes, work, *lengths, self.task, planner.machine.host)
        self.evaluator = Evaluator(planner, trials, schedule, objectives, settings.limits, speed, inherit)
        self.evaluator.left_out_seeds = self.decisions.left_out_seeds
        self.finals = Finals(self.evaluator, cores, self.pool.size, self.decisions.round)
        if self.method.rank:
            self.finals.rank = partial(self.method.rank, self.method_settings, objectives)
        self._fronts: dict[int, list[Trial]] = {}
        self._candidates = sum(rung == SCREEN for _, rung in self.journal.trials)

    def _meet_workers(self, place: Workplace) -> Device:
        """If they cannot use this machine's GPU, the CPU's own workers take their place."""
        self.pool.open(place)
        local = not self.settings.cluster.address
        try:
            if (device := self._measure()).gpu or not self.pool.hardware.gpus:
                return device
            cause = f"{device.backend} cannot use it{f' ({device.no_gpu})' * bool(device.no_gpu)}"
            cause += f"; try: pip install {GPU_INSTALL[device.backend]}"
        except UserError as error:
            if not (local and self.pool.hardware.gpus):
                raise
            cause = str(error)
        self._warn(f"a GPU is present, but this runs on the CPU: {cause}")
        if not local:
            return device
        self.pool.close()
        self.pool = Pool(self.settings.backend, self.settings.workers, use_gpus=False)
        self.pool.open(replace(place, workers=self.pool.size))
        return self._measure()

    def _measure(self) -> Device:
        """While all the workers are at it, as they will be in the search."""
        futures = [self.pool.submit("measure", timeout=MEASURE_SECONDS) for _ in list(self.pool.slots)]
        try:
            devices = sorted((future.result().unwrap() for future in futures), key=lambda device: device.speed)
        except TrialFailed as error:
            raise UserError(f"the back end could not run a small network: {error}") from error
        return devices[len(devices) // 2]

    def _warn(self, warning: str) -> None:
        self.warnings.append(warning)
        log.warning(warning)

    def _report(self, trial: Trial) -> None:
        self._candidates += trial.rung == SCREEN
        if not trial.error:
            self._fronts[trial.rung] = self.evaluator.objectives.front([*self._fronts.get(trial.rung, []), trial])
        self.progress.trial(trial, self._candidates, self._fronts[max(self._fronts)] if self._fronts else [])

    def _clear_cache(self) -> None:
        """Arrays exist nowhere else, so they stay until the run is finished."""
        finished = self.run.decisions.exists() and Decisions.read(self.run.decisions).finished
        shutil.rmtree(
            self.run.cache if finished or self.settings.data.path else self.run.cache / "features", ignore_errors=True
        )
