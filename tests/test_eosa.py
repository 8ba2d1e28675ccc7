"""EOSA's equations, the BSCB encoding, and the search with a fake trainer."""

import random
from dataclasses import replace

import numpy as np
import pytest
from deap import algorithms, base, tools
from support import journal, screenings, shapes

import gpnas
from gpnas.errors import UserError
from gpnas.execution.journal import read_trials
from gpnas.methods.eosa import bscb, epidemic, rank, rewards
from gpnas.methods.eosa.phenotype import build
from gpnas.methods.eosa.settings import EosaSettings
from gpnas.methods.preparation import Preparations
from gpnas.registry import built_in
from gpnas.search.objectives import Fitness, Objectives
from gpnas.spec.plan import Planner
from gpnas.tasks.classification import TASK as CLASSIFICATION
from gpnas.trees.seeds import read_seeds

SMALL = (
    "bscb(image, 'none', general('all', 0.005, 'adam', 32, 32, True), padding(False),"
    " block(1, 'relu', 8, 3, 2, 'max', 'none'), dense(1, 'softmax', 0.5, 'none', 128), loss('categorical'))"
)


@pytest.fixture
def toolbox(fake, tmp_path):
    with gpnas.toolbox("eosa", data=shapes(side=32), limits={"parameters": 200_000}, out=tmp_path / "run") as box:
        yield box


class Vector(list):
    def __init__(self, genes):
        super().__init__(genes)
        self.fitness = Fitness(1)


def test_the_worked_equations():
    rates = epidemic.Rates(*[0.1] * 5, *[0.5] * 10)._replace(natural_death=0.1)
    now = epidemic.Compartments(40, 10, 2, 3, 1, 2, 1)
    assert epidemic.derivatives(now, rates) == pytest.approx((-70.9, 48, 3, 3.5, 4, 8, -2))
    assert epidemic.shares(now, rates, 50)[:3] == pytest.approx((1, 0.96, 0.06))
    assert list(map(epidemic.spiral, (-1, 0, 0.5, 1))) == pytest.approx([0.367879, 1, -1.648721, 2.718282], abs=1e-6)


def test_infection_scatters_about_the_best_and_recovery_steps_towards_it():
    random.seed(0)
    caught = np.array(epidemic.infected([0.5] * 2000, 0.1))
    assert (caught.min(), caught.max()) == pytest.approx((0.333, 0.772), abs=0.005)
    assert {min(far := epidemic.infected([0.5] * 200, 1)), max(far)} == {0, 1}
    healed = np.array(epidemic.recovered([0.2] * 2000, [1.0] * 2000, 0.5))
    assert (healed.min(), healed.max()) == pytest.approx((0.2, 0.6), abs=0.005)


@pytest.mark.parametrize("rates", [{}, dict.fromkeys(epidemic.Rates._fields, 0)], ids=["drawn", "zero"])
def test_any_bounded_vector_is_optimised_in_deaps_loop(rates):
    random.seed(0)
    low, high, goal, seen = [-5] * 5 + [100], [5] * 5 + [101], np.array([1, 2, 3, 4, -4, 100.5]), []
    strategy, box, best = (
        gpnas.EosaStrategy(low, high, population=20, cycle=50, rates=rates),
        base.Toolbox(),
        tools.HallOfFame(1),
    )
    box.register("generate", strategy.generate, Vector)
    box.register("update", strategy.update)
    box.register("evaluate", lambda one: seen.append(one) or (np.square(one - goal).sum(),))
    algorithms.eaGenerateUpdate(box, 300, halloffame=best, verbose=False)
    assert (low <= np.array(seen)).all() and (np.array(seen) <= high).all() and strategy.leaders[0] == best[0]
    assert strategy.census.susceptible + strategy.census.infected == len(strategy.people) == 20
    sampled = np.square(np.random.default_rng(0).uniform(low, high, (len(seen), 6)) - goal).sum(axis=1).min()
    assert best[0].fitness.values[0] < sampled / (1 if rates else 10)


def test_table_nine_has_its_parameter_counts():
    planner, preparations = (
        Planner(built_in(), (224, 224, 3), 12, lambda *_: None, CLASSIFICATION),
        Preparations(built_in()),
    )
    solutions = [bscb.read(text, preparations) for text in read_seeds("eosa")]
    plans = [planner.plan(build(*solution).candidate) for solution in solutions]
    assert [plan.parameters for plan in plans] == [3_332_684, 1_947_820, 3_332_684, 1_947_820, 50_852_300]
    assert [plan.shapes[-1][0] for plan in plans] == [57, 29, 57, 29, 4]
    assert all(bscb.read(bscb.write(*solution), preparations) == solution for solution in solutions)


def test_every_option_is_drawn_and_survives_the_bits():
    random.seed(0)
    encoding, seen = bscb.Encoding(EosaSettings()), set()
    for _ in range(300):
        indices = encoding.indices([random.random() for _ in encoding.genes])
        bits = encoding.to_bits(indices)
        assert encoding.from_bits(bits) == indices and sum(bits) == len(encoding.genes)
        seen |= set(enumerate(indices))
    assert len(seen) == len(bits)
    with pytest.raises(UserError, match="one set"):
        encoding.from_bits([1, 1, *bits[2:]])


def test_draws_fit_the_limits_and_the_budget_and_read_back(toolbox, fake):
    people = toolbox.population(n=60)
    assert (
        all(fitness[1] <= 200_000 for fitness in toolbox.map(toolbox.evaluate, people)) and len(screenings(fake)) == 60
    )
    assert all(0.1 <= job.plan.candidate.recipe.learning_rate <= 3 for job in fake.jobs)
    assert all(toolbox.parse(str(one)).candidate() == one.candidate() for one in people)
    assert {one.values["depth"]["blocks"] for one in people} == {1, 2, 3, 4, 5, 6}
    assert {"reinhard", "macenko"} <= {step.op for one in people for step in one.candidate().steps}


def test_mating_swaps_whole_blocks_and_mutation_changes_one(fake, tmp_path):
    settings = {"preparing": 0, "rate_window": None}
    with gpnas.toolbox(
        "eosa", shapes(), eosa=settings, training={"epochs": 1}, limits={"parameters": 10**10}, out=tmp_path / "run"
    ) as box:
        first, second = box.individual(), box.individual()
        spans = box.encoding.spans.values()
        for _ in range(10):
            child, mutant = box.mate(first, second)[0], box.mutate(first)[0]
            own, *parents = ([[one[at] for at in span] for span in spans] for one in (child, first, second))
            assert all(block in pair for block, *pair in zip(own, *parents, strict=True)) and own not in parents
            assert sum(any(mutant[at] != first[at] for at in span) for span in spans) == 1
        assert box.distance(box.parse(SMALL), box.parse(SMALL.replace("8, 3", "16, 5"))) == 2


@pytest.mark.parametrize("stock", [False, True])
def test_stock_loops_and_operators(toolbox, tmp_path, stock):
    if stock:
        toolbox.register("mate", tools.cxTwoPoint)
        toolbox.register("mutate", tools.mutGaussian, mu=0, sigma=0.1, indpb=0.2)
    people, _ = algorithms.eaMuPlusLambda(toolbox.population(n=8), toolbox, 8, 8, 0.4, 0.6, 4, verbose=False)
    assert sum(one["origin"] == "evolved" for one in journal(tmp_path / "run")) >= 10
    assert toolbox.finish(people).best.expression in map(str, people)


@pytest.mark.parametrize(("moved", "changed"), [(3, (1, 5)), (None, (20, 42))])
def test_a_long_move_stays_near_the_leader_unless_every_gene_moves(fake, tmp_path, moved, changed):
    with gpnas.toolbox("eosa", data=shapes(side=32), out=tmp_path, eosa={"moved": moved}) as toolbox:
        leader = toolbox.population()[0]
        distances = [toolbox.distance(leader, *toolbox.infect(toolbox.clone(leader), 0.7)) for _ in range(40)]
    assert changed[0] < np.mean(distances) < changed[1]


def test_the_epidemic_beats_its_control_from_the_same_start(search):
    def late_accuracy(kind, seed):
        trials = journal(search(f"{kind}{seed}", method="eosa", eosa={"search": kind}, trials=70, seed=seed).directory)
        late = [one["validation"]["accuracy"] for one in trials if one["number"] >= 40 and not one["rung"]]
        return (
            {one["id"] for one in trials if not one["generation"]},
            np.mean(late),
            {name for one in trials for name in one["operators"]},
        )

    for seed in range(2):
        searched, control = late_accuracy("epidemic", seed), late_accuracy("random", seed)
        assert searched[0] == control[0] and searched[1] > control[1]
        assert {"infect", "recover"} <= searched[2] and not control[2]


def test_the_papers_search_uses_the_data_modes_and_completes_the_top_five_by_reward(search, fake):
    changes = {"eosa.population": 12, "limits.parameters": 500_000}
    result = search(config="eosa-breast-cancer", **changes)
    trials = read_trials(result.directory / "trials.jsonl")
    screened, completed = ([one for one in trials if one.rung == rung] for rung in (0, 3))
    assert max(one.notes["epoch"] for one in screened) == 5
    for mode, least, most in (("all", 126, 126), ("half", 63, 63), ("random", 41, 126)):
        own = [one for one in screened if f"general('{mode}'" in one.expression]
        assert own and all(least <= one.images <= most and one.samples == 5 * one.images for one in own)
    objectives = Objectives(["error"], CLASSIFICATION, 3)
    top = rank(EosaSettings(selection="paper"), objectives, screened)[:5]
    assert {one.id for one in completed} == {one.id for one in top}
    assert {(one.images, one.samples) for one in completed} == {(126, 95 * 126)}
    usual = replace(top[0], validation={"accuracy": 0.8, "loss": 0.5})
    better = replace(usual, validation={"accuracy": 0.9, "loss": 0.5})
    slower = replace(usual, macs=3 * usual.macs)
    assert rewards(objectives, [usual, better, slower]) == pytest.approx([1 / 0.8, 1 / 0.7, 1], rel=1e-4)


def test_doubling(search):
    for one in journal(search(method="eosa", eosa={"doubling": True}, trials=15).directory):
        widths = [dict(layer["params"])["filters"] for layer in one["candidate"]["layers"] if "conv" in layer["op"]]
        assert [width // widths[0] for width in dict.fromkeys(widths)] == [2**at for at in range(len(set(widths)))]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("'relu'", "'tanh'", "activation"), ("8, 3", "-8, 3", "filters"), (", 'max'", "", "block takes"),
     ("padding(False),", "", "expected bscb"), ("0.5", "1.5", "dropout")],
)  # fmt: skip
def test_a_malformed_solution_is_named_before_any_training(search, fake, old, new, cause):
    with pytest.raises(UserError, match=cause):
        search(method="eosa", eosa={"seeds": [SMALL.replace(old, new)]}, trials=2)
    assert not fake.jobs


def test_train_takes_a_solution(fake, tmp_path):
    result = gpnas.train(SMALL, shapes(side=32), out=tmp_path / "run", progress=False)
    assert (result.method, result.trials, result.best.expression) == ("eosa", 1, SMALL)
