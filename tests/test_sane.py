"""SANE: the paper's figures, the space, the operators, and the search on a fake trainer."""

import random
from collections import Counter
from itertools import pairwise

import pytest
from deap import algorithms
from support import drifting, journal, shapes

import gpnas
from gpnas import config
from gpnas.methods.sane import operators
from gpnas.methods.sane.phenotype import grow
from gpnas.methods.sane.settings import SaneSettings
from gpnas.methods.sane.space import CellSpace
from gpnas.methods.sane.species import Pace, Speciation, quotas
from gpnas.registry import built_in
from gpnas.spec.plan import Planner
from gpnas.tasks import TASKS
from gpnas.training.jobs import TrainJob
from gpnas.trees.seeds import seed_text

PAPER = {"selection": "paper", "initial": 20, "ceiling": 50, "train_rate": 0.5, "preparing": 0, "augmentation": "none"}


class Lab:
    def __init__(self, name, image=(32, 32, 3), classes=10, **overrides):
        self.settings = settings = config.load(name, overrides)
        task = TASKS[settings.task]
        self.space = CellSpace(settings.sane, task.name, built_in(), built_in())
        frames = 10 if task.name == "frame-prediction" else 1
        self.planner = Planner(built_in(), image, classes * task.labelled, pytest.fail, task, frames)

    def plan(self, body):
        body = self.space.read(body) if isinstance(body, str) else body
        return self.planner.plan(grow(body, self.space, self.planner, self.settings.sane.stride_to_size).candidate)

    def walk(self, steps):
        """Random genotypes that can be built, each one operator from the last."""
        body = self.space.minimal()
        for _ in range(steps):
            child = random.choice([operators.add_cell, operators.modify_cell])(body, self.space)
            try:
                self.plan(child)
            except gpnas.UserError:
                continue
            yield (body := child)


@pytest.mark.parametrize(
    ("name", "image", "classes", "text", "parameters"),
    [
        ("sane-cnn", (32, 32, 3), 10, seed_text("vgg17"), 20_040_522),
        ("sane-cnn", (32, 32, 3), 100, seed_text("vgg17"), 20_086_692),
        ("sane-cnn", (32, 32, 3), 10, seed_text("alexnet"), 2_472_266),
        ("sane-gan", (28, 28, 1), 0, seed_text("dcgan"), 1_728_128),
        ("sane-cifar10-alex", (32, 32, 3), 10, "body(image, 'none')", 40),
        ("sane-cifar10-alex", (32, 32, 3), 10, "body(image, 'none', feature(conv + relu + max_pool))", 618),
        ("sane-mnist", (28, 28, 1), 0, "body(image, 'none')", 78_400 + 784),
        (
            "sane-moving-mnist",
            (64, 64, 1),
            0,
            "body(image, 'none', encoder(conv(16, 1), convlstm(1) + group_norm))",
            4529,
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_papers_parameter_counts(name, image, classes, text, parameters):
    assert Lab(name, image, classes).plan(text).parameters == parameters


def test_the_pace_under_stagnation_and_after_an_improvement():
    pace, seen = Pace(SaneSettings(clones=(1, 1, 4))), []
    for _ in range(15):
        seen.append((pace.rounds, pace.clones))
        pace.adapt(False)
    assert seen[:10] == [(1, 1), (2, 1), (1, 2), (2, 2), (3, 2), (1, 3), (2, 3), (3, 3), (4, 3), (1, 4)]
    assert seen[-1] == (1, 4)
    pace.adapt(True)
    assert (pace.rounds, pace.clones) == (1, 4)


@pytest.mark.parametrize(
    ("sizes", "places"),
    [([50, 30, 20], [25, 15, 10]), ([34, 33, 33], [17, 17, 16]), ([3, 4], [3, 4]), ([998, 1, 1], [48, 1, 1])],
)
def test_quotas(sizes, places):
    assert quotas(sizes, 50) == places


def test_species_persist_follow_their_members_and_die_out():
    speciation = Speciation(lambda first, second: abs(first - second), 1.0)

    def divide(*people):
        return {species.number: species.members for species in speciation.divide(people)}

    assert divide(0, 0.9, 1.5, 5) == {0: [0, 0.9], 1: [1.5], 2: [5]}
    assert divide(0.5, 2.2, 3, 9) == {0: [0.5], 1: [2.2, 3], 3: [9]}


def test_the_distance_counts_cells_of_each_type_with_their_weights():
    organs = {"feature": {"cells": ["conv", "linear"], "weights": {"conv": 0.25}}}
    space = Lab("sane-cnn", **{"sane.organs": organs}).space
    first, second = (space.read(f"body(image, 'none', feature({one}))") for one in ("conv, conv(8)", "linear"))
    assert (space.distance(first, second), space.distance(first, first)) == (1.5, 0)


@pytest.mark.parametrize("name", [name for name in config.bundled() if name.startswith("sane")])
def test_one_set_of_operators_grows_every_kind_within_its_rules(name):
    random.seed(name)
    lab = Lab(name, (20, 26, 3))
    bodies = list(lab.walk(30))
    assert len(set(map(str, bodies))) > 8
    for before, body in pairwise(bodies):
        assert lab.space.read(str(body)) == body and (body.counts() - before.counts()).total() <= 1
        assert all(lab.space.allows(organ, [one.type for one in cells]) for organ, cells in body.strands.items())
        if not (plan := lab.plan(body)).classes:
            assert plan.shapes[plan.candidate.ends[0]] == (20, 26, 3)


def test_a_new_cell_copies_one_of_its_type_and_modules_come_back_in_their_place():
    random.seed(0)
    space = Lab("sane-cifar10-vgg").space
    body = space.read("body(image, 'none', feature(conv(40, 5) + relu))")
    added = {str(cell) for _ in range(30) for cell in operators.add_cell(body, space).strands["feature"]}
    assert added == {"conv(40, 5, 1, 0, True) + relu"}
    assert {str(operators.modify_cell(body, space).strands["feature"][0]) for _ in range(200)} == {
        "conv(72, 5, 1, 0, True) + relu", "conv(40, 7, 1, 0, True) + relu", "conv(40, 5, 3, 0, True) + relu",
        "conv(40, 5, 1, 2, True) + relu", "conv(40, 5, 1, 0, True)", "conv(40, 5, 1, 0, True) + batch_norm + relu",
        "conv(40, 5, 1, 0, True) + relu + max_pool",
    }  # fmt: skip


def test_crossover_swaps_one_whole_organ():
    space = Lab("sane-gan").space
    first, second = space.read(seed_text("dcgan")), space.minimal()
    for child in operators.swap_organ(first, second):
        assert sorted(child.strands[organ] == first.strands[organ] for organ in first.strands) == [False, True]


def test_the_decoder_mirrors_the_encoder():
    text = "body(image, 'none', encoder(conv(8, 3, 2, 1) + relu, convlstm(3), conv(16, 3) + relu, convlstm(5)))"
    plan = Lab("sane-moving-mnist", (16, 16, 1)).plan(text)
    layers = dict(plan.candidate.numbered_layers())
    decoder = [(one.op, plan.shapes[number]) for number, one in layers.items() if number > 8 and "hidden" not in one.op]
    assert decoder == [
        ("conv_lstm_twin", (6, 6, 32)), ("restore", (8, 8, 8)), ("relu", (8, 8, 8)),
        ("conv_lstm_twin", (8, 8, 16)), ("restore", (16, 16, 1)),
    ]  # fmt: skip
    twins = [one for one in layers.values() if one.op == "conv_lstm_twin"]
    assert [(one.inputs[1], dict(one.params)["blind"]) for one in twins] == [(7, True), (3, False)]


def test_a_user_declares_a_cell_and_an_organ_in_the_config(search):
    cells = {
        "sep": {"new": "separable(8) + dropout(0.1)", "growth": {"filters": 8}, "followers": ["gate"]},
        "gate": {"new": "squeeze_excite", "followers": ["sep"]},
    }
    organs = {"stem": {"cells": ["conv"]}, "trunk": {"cells": ["sep", "gate"], "odds": 3, "closing": "global_max_pool"}}
    trials = journal(search(method="sane", trials=40, sane={"cells": cells, "organs": organs}).directory)
    trunks = [[one["op"] for one in trial["candidate"]["layers"] if one["op"][0] == "s"] for trial in trials]
    assert max(map(len, trunks)) >= 2 and all(a != b for trunk in trunks for a, b in pairwise(trunk))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sane.cells.mine": {"new": "convolutoin(8)"}}, "sane.cells.mine.*did you mean 'convolution'"),
        ({"sane.cells.mine": {"new": "linear", "growth": {"filters": 1}}}, "no number called 'filters'"),
        ({"sane.cells.mine": {"new": "linear + __import__('os')"}}, "__import__"),
        ({"sane.cells.mine": {"grwth": {}}}, "mine.new is missing; unknown setting 'sane.cells.mine.grwth'"),
        ({"sane.organs": {"trunk": {"cells": ["nerve"]}}}, "no cell type 'nerve'"),
        ({"sane.organs": {"trunk": {"cells": ["conv"], "source": "noise"}}}, "sources must be image"),
        ({"sane.seeds": ["body(image, 'none', liver())"]}, "'liver' is not one of"),
        ({"task": "generation", "objectives": ["error"]}, "not one of frechet, fid"),
        ({"task": "generation", "method": "gp"}, "gp does not support the task generation: use sane"),
        ({"task": "frame-prediction", "method": "morphism"}, "does not support"),
    ],
)
def test_a_mistake_is_named_before_any_training(search, fake, settings, cause):
    with pytest.raises(gpnas.UserError, match=cause):
        search(**{"method": "sane", "trials": 3, **settings})
    assert not fake.jobs


@pytest.mark.parametrize("task", TASKS)
def test_every_kind_evolves_from_its_minimal_network(search, task):
    data = {
        "classification": shapes(side=32),
        "generation": shapes(side=32)[0],
        "frame-prediction": drifting(40, 20, 24),
    }[task]
    result = search(data=data, method="sane", task=task, trials=40)
    trials = journal(result.directory)
    assert len({one["parameters"] for one in trials if one["generation"] == 0}) == 1
    assert result.best.origin == "evolved" and result.task == task and len(result.front) >= 2
    spans = Counter(species for species, _ in {(one["notes"]["species"], one["generation"]) for one in trials})
    assert len(spans) >= 3 and max(spans.values()) >= 3  # species arise, and last


def test_the_strategy_keeps_its_limits_and_trains_its_share(fake, tmp_path):
    sane = {**PAPER, "species": 3, "ceiling": 15, "clones": (2, 1, 4), "distance": 0.5}
    with gpnas.toolbox("sane", data=shapes(side=32), sane=sane, out=tmp_path / "run") as toolbox:
        strategy, calls, mutate = toolbox.strategy, [], toolbox.mutate
        toolbox.register("mutate", lambda one: calls.append(one) or mutate(one))
        sizes, arisen, kept = [], [], []
        toolbox.register("update", lambda own: arisen.append(len(strategy.speciation.species)) or strategy.update(own))
        for _ in range(5):
            algorithms.eaGenerateUpdate(toolbox, 1, verbose=False)
            sizes.append(len(strategy.population)), kept.append(len(strategy.speciation.species))
        assert calls and max(sizes) == 15 and max(arisen) > 3 == max(kept)
        for species in strategy.speciation.species:
            scored = [one.fitness.valid for one in species.members]
            assert scored == sorted(scored, reverse=True)
        chosen = Counter(one.notes["species"] for one in toolbox.generate())
        for species in strategy.speciation.species:
            assert chosen[species.number] == (sum(not one.fitness.valid for one in species.members) + 1) // 2


@pytest.mark.parametrize(("selection", "small_survives"), [("nsga2", True), ("paper", False)])
def test_only_nsga2_rewards_small_size_within_a_species(fake, tmp_path, selection, small_survives):
    with gpnas.toolbox("sane", data=shapes(side=32), sane={"selection": selection}, out=tmp_path / "run") as toolbox:
        people = [toolbox.parse(f"body(image, 'none', feature(conv({width})))") for width in (16, 64, 256)]
        for one in people:
            one.fitness.values = toolbox.evaluate(one)
        assert (people[0] in toolbox.select(people, 2)) == small_survives


def test_a_new_best_past_the_threshold_is_completed_and_the_goal_ends_the_search(search, fake):
    training = {"epochs": 10, "final_epochs": 250}
    sane = {**PAPER, "threshold": 0.13, "goal": 0.06}
    result = search(method="sane", trials=500, training=training, sane=sane, evaluation={"inherit": False})
    trials = journal(result.directory)
    errors = {(one["id"], one["rung"]): 1 - one["validation"]["accuracy"] for one in trials}
    completed = [one["id"] for one in trials if one["rung"]]
    short, full = ([errors[name, rung] for name in completed] for rung in (0, 3))
    assert result.trials < 500 and short == sorted(set(short), reverse=True) and short[0] < 0.13
    assert full[-1] < 0.06 <= min(full[:-1]) and result.best.id == completed[-1]
    jobs = [job for job in fake.jobs if isinstance(job, TrainJob)]
    assert {(job.fidelity.samples // job.fidelity.images, bool(job.start_from)) for job in jobs} == {(10, 0), (240, 1)}


def test_without_thresholds_the_best_is_completed_at_the_generation_limit(search):
    result = search(method="sane", trials=500, training={"epochs": 2, "final_epochs": 9}, sane={"generations": 3})
    assert result.generations == 3
    assert [one["id"] for one in journal(result.directory) if one["rung"]] == [result.best.id]


def test_a_stock_loop(fake, tmp_path):
    with gpnas.toolbox("sane", data=shapes(side=32), out=tmp_path / "run") as toolbox:
        people, _ = algorithms.eaMuPlusLambda(toolbox.population(n=16), toolbox, 16, 16, 0.4, 0.6, 5, verbose=False)
        assert toolbox.finish(people).best.origin == "evolved"
    used = {name for one in journal(tmp_path / "run") for name in one["operators"]}
    assert {"add_cell", "modify_cell", "swap_organ", "add_step"} <= used
