"""One process's work on a run directory: set up, search, finish."""

import random
import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

from deap import base
from filelock import FileLock, Timeout

from gpnas import plugins
from gpnas.data.dataset import FITTED, RUN_INDEX, SPLITS_TABLE, Dataset, prepare, read
from gpnas.data.labelled import Splits
from gpnas.errors import UserError, logger
from gpnas.execution.account import account
from gpnas.execution.budget import Budget, BudgetSpent, Decisions
from gpnas.execution.cluster import Cluster
from gpnas.execution.executor import Executor
from gpnas.execution.journal import Journal
from gpnas.execution.pool import Dispatcher, Pool
from gpnas.execution.probes import Probes
from gpnas.execution.repair import repair
from gpnas.methods import METHODS
from gpnas.methods.evaluator import Evaluator
from gpnas.registry import Catalogue
from gpnas.run import choice, shipping
from gpnas.run.directory import Member, Result, RunDirectory
from gpnas.run.joining import join_finalists
from gpnas.run.named_backbones import fingerprint, named_backbones
from gpnas.run.progress import Progress
from gpnas.run.report import write_report
from gpnas.run.settings import Settings
from gpnas.search.finals import timed_work
from gpnas.search.objectives import UNASKED, Objectives, default_objectives
from gpnas.search.rungs import UNTIMED_WORK, Rungs
from gpnas.search.trial import CLOSED_FORM, SCREEN, Trial
from gpnas.spec.cost import Machine
from gpnas.spec.joined import JOINED
from gpnas.spec.plan import Planner
from gpnas.spec.scores import FID_SECONDS
from gpnas.tasks import TASKS
from gpnas.training.clinical import positive_class
from gpnas.training.environment import GPU_INSTALL
from gpnas.training.jobs import Device, RunContext, TrialFailed

log = logger(__name__)
LEAST_SECONDS = 15  # a shorter budget is planned as this one, so that some candidate fits it
MEASURE_SECONDS = 120
OFFSPRING = 6  # children a generation, unless more workers need feeding
FIRST_MODEL_SECONDS = 30  # with more time than this to go, the first model that is scored is saved at once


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
        evaluator.driver.bounded = True
        try:
            if timed and self.method.read:  # the clock's decisions need not repeat, and thousands are slow to replay
                evaluator.recall()
            if not (timed and self.decisions.searched):
                self.progress.stage("searching")
                with suppress(BudgetSpent):
                    least = max(OFFSPRING, 3 * self.pool.size) if timed else OFFSPRING
                    self.method.search(self.method_settings, self.toolbox(), least)
                evaluator.driver.drain()
                self._decide(searched=True)
            return self.finish()
        except KeyboardInterrupt:
            evaluator.executor.abandon()
            if any(not trial.error for trial in self.journal.trials.values()):
                self.progress.stage("interrupted: saving the best models so far (Ctrl-C again to stop at once)")
                self._conclude(finished=False)
            raise

    def finish(self, individuals: Iterable[Any] | None = None) -> Result:
        """Train the front, of these individuals or of all, and write the result."""
        if individuals is not None:
            self.evaluator.evaluate_all(individuals := list(individuals))
            self.evaluator.driver.drain()
            self.evaluator.finals.among = set(map(self.evaluator.identify, individuals))
            self.evaluator.finals.joins = False  # its front is of these individuals
        self.progress.stage("training the finalists")
        self.evaluator.driver.finish()
        self.progress.stage("saving and testing the front")
        return self._conclude(finished=True)

    def _conclude(self, finished: bool) -> Result:
        began = monotonic()
        if self._first_model:
            self.pool.abandon(self._first_model.jobs)
        self.evaluator.recall()
        finals = self.evaluator.finals
        joined = join_finalists(self.evaluator, self.shipper.data) if finished and finals.joins else None
        front = self.shipper.collect(self.shipper.begin(finals.contenders(), finished, joined))
        self._count("saving and testing", monotonic() - began)
        result = self._result(front, finished)
        result.write()
        write_report([result], self.run.report)
        self._decide(finished=finished)
        shipping.tidy(self.run, front)
        return result

    def _result(self, front: list[Member], finished: bool) -> Result:
        counts = shipping.summarise(self.journal.trials.values(), self.pool.size)
        seconds = round(self.budget.elapsed, 1)
        method, task, objectives = self.settings.method, self.settings.task, list(self.evaluator.objectives.names)
        warnings = [*self.decisions.warnings, *self.warnings, *shipping.ignored_classes(front[0])]
        spent = account(self.journal.trials.values(), self.pool.size, seconds, self.decisions.stages)
        notes = warnings, spent, self.decisions.left_out_seeds
        return Result(self.run.path, method, task, seconds, *counts, not finished, objectives, front, *notes)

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
        named = self._name_backbones(catalogue)
        chosen = choice.choose(catalogue := catalogue | named, settings, earlier.primitives if earlier else ())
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
        fingerprints = {name: fingerprint(weights[name]) for name in named if name in weights}
        if earlier and (changed := sorted(dict(earlier.backbones.items() - fingerprints.items()))):
            raise UserError(f"the weights of a backbone have changed since the run began: {weights[changed[0]]}")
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
            data.fingerprint, settings.fingerprints(), list(self.chosen), warnings=lost, backbones=fingerprints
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
        device = self._meet_workers(RunContext(
            data.folder, self.run.cache / "features", self.run.checkpoints, int(settings.evaluation.cache_gib * 2**30),
            self.pool.size, training, self.sources, weights, tuple(sorted(measures)), settings.task,
            objectives.error_name == "balanced_error", named,
        ))  # fmt: skip
        probes = Probes(self.pool)
        choice.check_plugins(self.chosen, data.format.shape, probes)
        problem = data.format.shape, len(data.classes), probes.layer, self.task, data.frames, fid * FID_SECONDS
        self._make_evaluator(Planner(catalogue, *problem, probes.step, probes.labels), objectives, data, device)
        for name in repair(self.evaluator.executor, self.evaluator.plan_of, data.folds):
            self.progress.stage(f"the weights of {name} are damaged or gone: training it again")
        self.shipper = shipping.Shipper(self.run, self.evaluator, data)
        self._first_model: shipping.Shipment | None = None
        self._wants_first_model = not self.run.result.exists() and FIRST_MODEL_SECONDS < self.budget.remaining < inf
        self._count("loading", loading)
        self._count("start-up", monotonic() - self.started - loading)
        self._decide()

    def _name_backbones(self, catalogue: Catalogue) -> Catalogue:
        """Off the clock, as other downloads are."""
        began, settings = monotonic(), self.settings
        names, folder = settings.backbones or [], Path(settings.weights) if settings.weights else None
        named = named_backbones(names, catalogue, folder, self.progress.shown)
        self.started += monotonic() - began
        return named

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
        folded = {"cross-validated": data.size(FITTED), "test": data.sizes["test"]}
        sizes = ", ".join(f"{size:,} {split}" for split, size in (folded if data.folds else data.sizes).items() if size)
        kind = f"{len(data.classes)} classes" if data.classes else "sequences" if data.frames > 1 else "images"
        self.progress.stage(f"{kind} at {'x'.join(map(str, data.format.shape))}: {sizes}")
        return data

    def _make_evaluator(self, planner: Planner, objectives: Objectives, data: Dataset, device: Device) -> None:
        settings, seconds = self.settings, self.budget.seconds
        cores, speed = 1 if device.gpu else self.pool.hardware.cores, device.speed if seconds else 1.0
        if seconds:
            planner.machine = Machine(device.bfloat16, speed if device.gpu else None)
        self.progress.stage(f"{self.pool.size} {device.backend} workers on the {'GPU' if device.gpu else 'CPU'}")
        timed = timed_work(max(self.budget.remaining, LEAST_SECONDS), cores, speed) if seconds else UNTIMED_WORK
        work = self.decisions.work = self.decisions.work or settings.evaluation.work or timed
        executor = Executor(
            self.pool, self.journal, self.run.checkpoints, self.budget, settings.seed, settings.limits.latency, speed
        )
        executor.on_trial, training = self._report, settings.training
        rungs = Rungs(
            data.sizes,
            work,
            self.task,
            bool(seconds),
            data.folds,
            training.epochs,
            training.final_epochs,
            training.completed,
        )
        self.evaluator = evaluator = Evaluator(
            planner, executor, rungs, objectives, settings.limits, settings.evaluation, cores, self.decisions.round
        )
        evaluator.left_out_seeds = self.decisions.left_out_seeds
        evaluator.read = self.method.read and self.method.read(self.chosen)
        can_join = JOINED in self.method.forms and objectives.led_by_error and not training.epochs
        evaluator.finals.joins = can_join and settings.evaluation.join
        if self.method.rank:
            evaluator.finals.rank = partial(self.method.rank, self.method_settings, objectives)
        self.callback(executor.abandon)
        self._fronts: dict[int, list[Trial]] = {}
        self._candidates = sum(trial.rung == SCREEN for trial in self.journal.trials.values())

    def _meet_workers(self, place: RunContext) -> Device:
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
        quickest = trial.scorer == CLOSED_FORM or not self.evaluator.scheduler.queues[CLOSED_FORM]
        if self._wants_first_model and quickest and not trial.error:
            self._wants_first_model, self._first_model = False, self.shipper.begin([trial], test=False)
        elif self._first_model and self._first_model.done():
            shipment, self._first_model = self._first_model, None
            with suppress(UserError):  # the search goes on, and its own end will tell
                self._result(self.shipper.collect(shipment), finished=False).write()
        if not trial.error:
            self._fronts[trial.rung] = self.evaluator.objectives.front([*self._fronts.get(trial.rung, []), trial])
        self.progress.trial(trial, self._candidates, self._fronts[max(self._fronts)] if self._fronts else [])

    def _clear_cache(self) -> None:
        """Arrays exist nowhere else, so they stay until the run is finished."""
        finished = self.run.decisions.exists() and Decisions.read(self.run.decisions).finished
        shutil.rmtree(
            self.run.cache if finished or self.settings.data.path else self.run.cache / "features", ignore_errors=True
        )
