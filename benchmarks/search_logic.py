"""The search's logic, with nothing trained, over hundreds of seeds. docs/performance.md gives the method.

python benchmarks/search_logic.py table|epidemic DATA/nas-tables/nas-bench-macro_cifar10.json
python benchmarks/search_logic.py grams FOLDER...
python benchmarks/search_logic.py curves [--record FOLDER...]
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import json
import random
import tempfile
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from itertools import product
from math import inf
from pathlib import Path
from statistics import mean, stdev
from time import monotonic
from types import SimpleNamespace
from typing import Any

import numpy as np
from deap import base, tools
from joblib import Parallel, delayed

import gpnas
from gpnas.data.dataset import FITTED
from gpnas.execution.budget import Budget, BudgetSpent
from gpnas.execution.executor import Executor
from gpnas.execution.journal import Journal
from gpnas.execution.pool import Done
from gpnas.methods import METHODS, populations
from gpnas.methods.eosa.strategy import EosaStrategy
from gpnas.methods.evaluator import Evaluator
from gpnas.methods.gp import GpSettings
from gpnas.registry import built_in
from gpnas.run.estimates import cross_validated
from gpnas.scoring.optimism import pack
from gpnas.scoring.ridge import Problem
from gpnas.scoring.unions import Unions
from gpnas.search.objectives import Fitness, Limits, Objectives
from gpnas.search.rungs import Rungs
from gpnas.search.selection import select
from gpnas.search.settings import EvaluationSettings
from gpnas.search.trial import GRADIENT, PROMOTED, SCREEN
from gpnas.spec.branches import FAMILY, POOLINGS, Pass
from gpnas.spec.candidate import IMAGE
from gpnas.spec.plan import Planner
from gpnas.spec.scores import SMOOTH_ERROR, estimate
from gpnas.tasks.classification import TASK
from gpnas.training.calibration import read_ridge
from gpnas.training.jobs import Trained, TrainJob, TrialFailed

CURVES = Path(__file__).with_name("curves.json")
PASS, SEARCHED, HELD_OUT = Pass(IMAGE, "mobilenet_v3", 96), 150, 850
SEEDS = [
    "ridge_head(pooled(image, 'mobilenet_v3', 6, 96))",
    "ridge_head(pooled(image, 'mobilenet_v3', 3, 96), 'linear')",
]
WORK = 15.0
NETWORKS = [
    f"learner(image, {layers.format(width, 2 * width, 4 * width)}, augmentation='shift', resolution=32)"
    for width in (4, 8, 16)
    for layers in (
        "conv_block(data, {1})",
        "conv_block(conv_block(conv_block(data, {0}), {1}), {2})",
        "global_avg_pool(conv_block(residual(conv_block(residual(conv_block(data, {0})), {1})), {2}))",
    )
]


def summary(values: Any) -> str:
    return f"{100 * mean(values):.2f} ± {100 * stdev(values) / len(values) ** 0.5:.2f}"


class Network(list):
    def __init__(self, genes: Any = ()) -> None:
        super().__init__(genes)
        self.fitness = Fitness(2)


def on_table(table: dict[str, Any], method: str, trials: int, seed: int) -> float:
    """The true error of the network that one training of each ranks first. Results come six trials late."""
    random.seed(seed)
    seen, running, toolbox = {}, deque(), base.Toolbox()

    def draw() -> Network:
        return Network(random.choices("012", k=8))

    def novel(make: Any) -> Network:
        return next((one for _ in range(40) if "".join(one := make()) not in seen), None) or draw()

    def exchange(people: list[Network], wait: bool = False) -> list[Network]:
        for one in people:
            if len(seen) >= trials:
                raise BudgetSpent
            row = table[key := "".join(one)]
            one.fitness.values = seen.setdefault(key, (100 - random.choice(row["test_acc"]), row["flops"]))
            running.append(one)
        return [running.popleft() for _ in range(max(1, len(running) - 5))]

    def changed(one: Network) -> Network:
        at = random.randrange(8)
        return Network([*one[:at], random.choice("012"), *one[at + 1 :]])

    vars(toolbox).update(exchange=exchange, wanted=lambda: [GRADIENT], select=select)
    toolbox.register("select_parents", tools.selTournament, tournsize=2)
    toolbox.register("mutate", lambda one: (novel(lambda: changed(one) if method == "gp" else draw()),))
    toolbox.register("mate", lambda *two: (novel(lambda: Network(map(random.choice, zip(*two, strict=True)))), two[1]))
    with suppress(BudgetSpent):
        defaults = GpSettings()
        sizes, mating = {GRADIENT: (defaults.population, 6)}, defaults.mating * (method == "gp")
        populations.mu_plus_lambda(toolbox, [draw() for _ in range(8)], sizes, mating)
    return 1 - table[min(seen, key=seen.get)]["mean_acc"] / 100


class TableEpidemic(EosaStrategy):
    """With a change of one gene where a move gives a known network, as `--method eosa` has."""

    def __init__(self, seen: dict[str, Any], **settings: Any) -> None:
        super().__init__([0] * 8, [2.999] * 8, **settings)
        self.seen, self.least_offspring = seen, 6

    def infect(self, change: float) -> Any:
        return self._novel(super().infect(change))

    def recover(self, individual: Any, change: float) -> Any:
        return self._novel(super().recover(individual, change))

    def _novel(self, one: Network) -> Network:
        for _ in range(40):
            if key_of(one) not in self.seen:
                break
            one[random.randrange(8)] = random.uniform(0, 2.999)
        return one


def key_of(position: Any) -> str:
    return "".join(str(int(gene)) for gene in position)


def epidemic_on_table(table: dict[str, Any], method: str, trials: int, seed: int, noise: float) -> float:
    """Likewise, where each score is off by `noise` points, as that of a short training is."""
    random.seed(seed)
    strategy = TableEpidemic(seen := dict[str, tuple[float, float]]())
    while len(seen) < trials:
        people = strategy.generate(Network)
        people = people if method == "eosa" else [strategy.newcomer() for _ in people]
        for one in people:
            row = table[key_of(one)]
            one.fitness.values = seen.setdefault(key_of(one), (random.gauss(100 - row["mean_acc"], noise), 0))
        strategy.update(people)
    return 1 - table[min(list(seen)[:trials], key=seen.get)]["mean_acc"] / 100


def table(options: argparse.Namespace) -> None:
    rows, seeds = json.loads(Path(options.paths[0]).read_text()), range(options.seeds)
    print("| Trials | Evolution's error, % | Random search's |\n|--:|--:|--:|")
    for trials in (15, 50, 150, 450):
        cells = (summary([on_table(rows, one, trials, seed) for seed in seeds]) for one in ("gp", "random"))
        print(f"| {trials} | {' | '.join(cells)} |", flush=True)


def epidemic(options: argparse.Namespace) -> None:
    rows, seeds = json.loads(Path(options.paths[0]).read_text()), range(options.seeds)
    print("| Noise, in points | Trials | EOSA's error, % | Random search's |\n|--:|--:|--:|--:|")
    for noise, trials in product((0.1, 2.0), (25, 50, 150)):
        cells = (summary([epidemic_on_table(rows, one, trials, seed, noise) for seed in seeds]) for one in ("eosa", ""))
        print(f"| {noise} | {trials} | {' | '.join(cells)} |", flush=True)


def search(
    answer: Any, facts: dict[str, Any], method: str, seeds: list[str], trials: int, seed: int, **own: Any
) -> Evaluator:
    """The real operators, guard, scheduler and executor, with `answer(job)` for a worker."""

    def submit(name: str, job: TrainJob, **_: Any) -> Future[Done]:
        (future := Future()).set_result(Done(answer(job), 0, 0))
        (Path(folder) / f"{job.checkpoint}.npz").touch()
        return future

    random.seed(seed)
    catalogue = {name: one for name, one in built_in().items() if one.family == FAMILY or one.kind == "layer"}
    catalogue[PASS.backbone] = built_in()[PASS.backbone]
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
        pool, journal = SimpleNamespace(size=1, submit=submit), Journal(Path(folder, "trials.jsonl"))
        executor = Executor(pool, journal, Path(folder), Budget(None, trials, monotonic()), seed, None, 1.0)
        planner = Planner(built_in(), tuple(facts["shape"]), facts["classes"], print, TASK)
        objectives, rungs = (
            Objectives(["error", "parameters"], TASK, facts["classes"]),
            Rungs(facts["sizes"], WORK, TASK),
        )
        evaluator = Evaluator(planner, executor, rungs, objectives, Limits(), EvaluationSettings(**own), 1)
        evaluator.read, evaluator.driver.bounded = METHODS[method].read(catalogue), True
        evaluator.scheduler.passes.might_allow = lambda candidate: all(
            dict(layer.params).get("resolution", PASS.resolution) == PASS.resolution for layer in candidate.layers
        )
        settings = GpSettings(seeds=seeds, newcomers=0)
        with suppress(BudgetSpent):
            METHODS[method].search(settings, METHODS[method].toolbox(settings, catalogue, evaluator), 6)
        evaluator.driver.drain()
    return evaluator


def record_pass(source: str) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Of training images only."""
    from gpnas.data.dataset import prepare, read
    from gpnas.data.pretrained import locate
    from gpnas.data.settings import DataSettings
    from gpnas.training.environment import start_keras

    start_keras()
    from gpnas.training.builder import Builder
    from gpnas.training.forward import Forward

    with tempfile.TemporaryDirectory() as folder:
        options = TASK, DataSettings(), 0
        data = prepare({"train": read(source, *options)["train"]}, *options, Path(folder))
        rows = np.sort(np.unique(data.kin(FITTED), return_index=True)[1])[: SEARCHED + HELD_OUT]
        builder = Builder(built_in(), {PASS.backbone: locate(built_in()[PASS.backbone].pretrained)})
        features = Forward(builder.pooled_backbone(PASS, data.format.shape), 16)(
            [data.images(FITTED, 0, rows[-1] + 1)[rows]]
        )
        sizes = {"train": SEARCHED, "validation": 0, "test": 0}
        return (
            features,
            data.labels(FITTED)[rows],
            {"shape": data.format.shape, "classes": len(data.classes), "sizes": sizes},
        )


def on_grams(recorded: Any, method: str, trials: int, seed: int, shuffled: bool) -> tuple[float, ...]:
    """The winner's error on other images, its own score's and its estimate's gaps to that, and whether each covers."""
    (features, labels, facts), rng, unions = recorded, np.random.default_rng(seed), Unions()
    order = rng.permutation(len(labels))
    features, labels = features[order], labels[rng.permutation(order) if shuffled else order]
    targets = np.eye(facts["classes"], dtype=np.float32)[labels]

    def outputs(plan: Any, count: int, families: np.ndarray) -> np.ndarray:
        ends, head = plan.passes[PASS].ends, dict(plan.candidate.layers[-1].params)
        places = [len(POOLINGS) * one.stage + POOLINGS.index(one.pooling) for one in plan.branches]

        def read(wanted: Any) -> list[np.ndarray]:
            return [features[:count, ends[places[at]] : ends[places[at] + 1]] for at in wanted]

        problem = Problem(targets[:count], np.ones(count, np.float32), families)
        return unions.held_out(plan.branches, read, problem, head["kernel"], head["penalty"])

    def answer(job: TrainJob) -> Any:
        if set(job.plan.passes) != {PASS}:
            return TrialFailed("that pass is not recorded")
        found = outputs(job.plan, SEARCHED, np.arange(SEARCHED))
        right, errors = found.argmax(axis=1) == labels[:SEARCHED], read_ridge(found, labels[:SEARCHED])[1]
        scores = dict.fromkeys(("accuracy", "balanced_accuracy"), float(right.mean()))
        scores |= {"loss": 1.0, "images": SEARCHED, SMOOTH_ERROR: float(errors.mean())}
        return Trained(scores, SEARCHED, 0, {}, right=pack(right))

    evaluator = search(answer, facts, method, SEEDS, trials, seed)
    (winner,) = evaluator.finals.champions(inf)
    # As one family, the other images are answered by a fit on the searched ones alone.
    others = outputs(evaluator.plan_of(winner), len(labels), np.minimum(np.arange(len(labels)), SEARCHED))[SEARCHED:]
    truth, raw = float((others.argmax(axis=1) == labels[SEARCHED:]).mean()), estimate(winner.validation, {}, ["error"])
    data = SimpleNamespace(kin=lambda _: np.arange(SEARCHED), labels=lambda _, start, stop: labels[start:stop])
    ours = cross_validated(raw, winner, evaluator.scored(SCREEN), data)
    return (
        1 - truth,
        raw["value"] - truth,
        ours["value"] - truth,
        *(one["low"] <= truth <= one["high"] for one in (raw, ours)),
    )


def grams(options: argparse.Namespace) -> None:
    print("| Set | Search | Error, % | Score less truth | Estimate less truth | Score covers | Estimate covers |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for at, source in enumerate(options.paths):
        recorded, trials = record_pass(source), options.trials
        arms = {
            "the seeds": ("gp", len(SEEDS), False),
            "random": ("random", trials, False),
            "evolution": ("gp", trials, False),
        }
        for name, (method, count, shuffled) in (
            arms | ({} if at else {"shuffled labels": ("gp", trials, True)})
        ).items():
            runs = Parallel(-1)(
                delayed(on_grams)(recorded, method, count, seed, shuffled) for seed in range(options.seeds)
            )
            *figures, raw, ours = zip(*runs, strict=True)
            covered = f"{mean(raw):.0%} | {mean(ours):.0%}"
            print(
                f"| {Path(source).name} | {name} | {' | '.join(map(summary, figures))} | {covered} |",
                flush=True,
            )


def record_curves(source: str) -> dict[str, Any]:
    """Each network's validation error after three trainings from scratch, of a screening's length to a final's."""
    with (
        tempfile.TemporaryDirectory() as out,
        gpnas.toolbox(data=source, backbones=[], out=out, evaluation={"work": WORK}) as toolbox,
    ):
        evaluator = toolbox.evaluate.func.__self__
        rungs, jobs = evaluator.rungs, {}
        for text in NETWORKS:
            final = rungs.final(plan := evaluator.plan(toolbox.parse(text).candidate()), WORK)
            for own in (rungs.fidelity(plan, SCREEN), rungs.fidelity(plan, PROMOTED + 1), final):
                job = TrainJob(plan, type(own)(own.images, own.samples, final.validation), 0, f"{plan.id}{own.samples}")
                jobs.setdefault(plan.id, []).append(evaluator.executor.pool.submit("train", job))
        done = {name: [job.result().unwrap() for job in own] for name, own in jobs.items()}
    curves = {
        name: [[one.samples, round(1 - one.validation["accuracy"], 4)] for one in own] for name, own in done.items()
    }
    return {
        "shape": evaluator.planner.image,
        "classes": evaluator.planner.classes,
        "sizes": rungs.sizes,
        "curves": curves,
    }


def on_curves(facts: dict[str, Any], seed: int) -> tuple[float, ...]:
    """The final error of the champion, of the best screening, of a network at random, and of the best of all."""
    rng, curves = np.random.default_rng(seed), facts["curves"]

    def answer(job: TrainJob) -> Trained:
        (lengths, errors), count = np.log(curves[job.plan.id]).T, job.fidelity.validation
        error = np.exp(np.interp(np.log(job.age + job.fidelity.samples), lengths, errors))
        scores = dict.fromkeys(("accuracy", "balanced_accuracy"), 1 - rng.binomial(count, error) / count)
        return Trained({**scores, "loss": 1.0, "images": count}, job.fidelity.images, job.fidelity.samples, {}, job.age)

    seeds = rng.permutation(NETWORKS)[:-2].tolist()
    evaluator = search(answer, facts, "gp", seeds, len(seeds), seed)
    screened = evaluator.objectives.rank(evaluator.scored(SCREEN))
    finals = [curves[one.id][-1][1] for one in screened]
    return curves[evaluator.finals.champions(inf)[0].id][-1][1], finals[0], mean(finals), min(finals)


def curves(options: argparse.Namespace) -> None:
    if options.record:
        CURVES.write_text(json.dumps({Path(source).name: record_curves(source) for source in options.paths}) + "\n")
    print("| Set | The champion's final error, % | The best screening's | Any | The best |\n|---|--:|--:|--:|--:|")
    for name, facts in json.loads(CURVES.read_text()).items():
        runs = Parallel(-1)(delayed(on_curves)(facts, seed) for seed in range(options.seeds))
        print(f"| {name} | {' | '.join(map(summary, zip(*runs, strict=True)))} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table, epidemic, grams, curves)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
