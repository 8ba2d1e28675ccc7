"""DEAP's own loops, tools and operators on a gpnas toolbox."""

import json
import random
import threading
from functools import partial

import numpy as np
import pytest
from deap import algorithms, base, gp, tools
from support import TINY, journal, screenings, shapes

import gpnas


@pytest.fixture
def toolbox(fake, tmp_path):
    limits = {"parameters": 200_000}
    with gpnas.toolbox("gp", data=shapes(side=32), backbones=[], limits=limits, out=tmp_path / "run") as box:
        yield box


def score(toolbox, people):
    for one, fitness in zip(people, toolbox.map(toolbox.evaluate, people), strict=True):
        one.fitness.values = fitness
    return people


def test_ea_mu_plus_lambda_improves_and_finishes(toolbox, tmp_path):
    assert type(toolbox) is base.Toolbox
    statistics, front = tools.Statistics(lambda one: one.fitness.values), tools.ParetoFront()
    statistics.register("least", np.min, axis=0)
    people, log = algorithms.eaMuPlusLambda(
        toolbox.population(n=10), toolbox, 10, 10, 0.4, 0.6, 6, statistics, front, False
    )
    errors = [least[0] for least in log.select("least")]
    assert errors[-1] < errors[0] and len(front) >= 3
    assert {one["rung"] for one in journal(tmp_path / "run")} == {0, 1}  # promoted, as in a run
    result = toolbox.finish(people)
    assert {member.expression for member in result.front} <= set(map(str, people))
    assert json.loads((tmp_path / "run/result.json").read_text())["best"]["id"] == result.best.id


def test_ea_simple(toolbox):
    first = toolbox.population(n=8)
    texts = set(map(str, first))
    people, _ = algorithms.eaSimple(first, toolbox, 0.5, 0.5, 3, verbose=False)
    assert len(people) == 8 and all(one.fitness.valid for one in people) and set(map(str, people)) - texts


@pytest.mark.parametrize("name", ["cxOnePoint", "mutUniform", "mutEphemeral", "mutShrink", "mutNodeReplacement"])
def test_stock_operators(toolbox, tmp_path, name):
    options = {
        "mutUniform": {"expr": toolbox.expr, "pset": toolbox.pset},
        "mutEphemeral": {"mode": "one"},
        "mutNodeReplacement": {"pset": toolbox.pset},
    }
    mating = name == "cxOnePoint"
    toolbox.register("mate" if mating else "mutate", partial(getattr(gp, name), **options.get(name, {})))
    people, _ = algorithms.eaMuPlusLambda(toolbox.population(n=8), toolbox, 8, 20, mating, not mating, 3, verbose=False)
    assert all(np.isfinite(one.fitness.values).all() and toolbox.parse(str(one)) == one for one in people)
    assert sum(one["origin"] == "evolved" for one in journal(tmp_path / "run")) >= 5


def test_a_child_that_cannot_be_built_is_worst_and_costs_nothing(toolbox, fake):
    good = toolbox.parse(TINY)
    misshapen, large = toolbox.clone(good), toolbox.parse("learner(image, dense(data, 8))")
    misshapen.insert(2, misshapen[2])  # pools a vector
    large[4] = type(large[4])()
    large[4].value = 256
    score(toolbox, [good, misshapen, large])
    assert len(fake.jobs) == 1 and good.fitness.dominates(misshapen.fitness) and good.fitness.dominates(large.fitness)


def test_equal_candidates_train_once(toolbox, fake):
    texts = ["learner(image, conv(data, 16), resolution=32)", "learner(image, conv(data, double(8)), resolution=224)"]
    first, second = score(toolbox, [toolbox.parse(text) for text in texts])
    assert toolbox.evaluate(first) == first.fitness.values == second.fitness.values and len(fake.jobs) == 1


def test_variation_gives_new_valid_children_and_spares_the_parents(toolbox):
    people = [toolbox.individual("gradient") for _ in range(8)]
    before = list(map(str, people))
    children = [toolbox.mutate(random.choice(people))[0] for _ in range(40)]
    children += [toolbox.mate(*random.sample(people, 2))[0] for _ in range(40)]
    assert len({*before, *map(str, children)}) == 88 and list(map(str, people)) == before
    assert all(one.fitness.values[1] <= 200_000 for one in score(toolbox, children))


def test_selection_drops_clones_and_failures_first(toolbox, fake):
    people = toolbox.population(n=6)
    failure = toolbox.parse(TINY.replace("data, 8)", "data, 8, 3, 'none')").replace("1.0", "2.0"))
    fake.fails = staticmethod(lambda job: job.plan.candidate.recipe.learning_rate == 2)
    crowd = score(toolbox, [failure, *people, *map(toolbox.clone, people)])
    assert sorted(map(str, toolbox.select(crowd, 6))) == sorted(map(str, people))
    assert len(toolbox.select(crowd, 10)) == 10


def test_map_serves_other_functions_too(toolbox):
    assert toolbox.map(pow, [2, 3], [2, 2]) == [4, 9]


def test_a_decorated_evaluate_still_fills_the_workers_and_is_called_once_each(toolbox, fake):
    people, calls = [toolbox.individual("gradient") for _ in range(5)], []
    meeting = threading.Barrier(2, timeout=10)  # two trainings must be under way at once
    fake.before_job = staticmethod(lambda job: len(fake.jobs) < 1 and meeting.wait())

    def feasible(tree):
        calls.append(str(tree))
        return tree is not people[0]

    toolbox.decorate("evaluate", tools.DeltaPenalty(feasible, 7.0))
    values = toolbox.map(toolbox.evaluate, people)
    assert calls == list(map(str, people)) and values[0] == (7.0, 7.0) and len(screenings(fake)) == 4
    assert values[1:] == [toolbox.evaluate(one) for one in people[1:]]


def test_a_decorator_that_raises_stops_the_map_and_leaves_no_thread(toolbox):
    people, before = toolbox.population(n=4), threading.active_count()
    with pytest.raises(ZeroDivisionError):
        toolbox.map(lambda one: 1 / (one is not people[2]) and toolbox.evaluate(one), people)
    for thread in [one for one in threading.enumerate() if "_run" in one.name]:
        thread.join(5)
    assert threading.active_count() <= before


def test_select_goes_by_fitness_alone(toolbox):
    people = score(toolbox, toolbox.population(n=8))
    for rank, one in enumerate(sorted(people, key=lambda one: one.fitness)):
        one.fitness.values = rank, rank
    assert [one.fitness.values[0] for one in toolbox.select(people, 3)] == [0, 1, 2]


@pytest.mark.parametrize("generator", [gp.genHalfAndHalf, gp.genFull, gp.genGrow])
def test_deaps_generators_and_from_string_work_on_the_primitive_set(toolbox, generator):
    for _ in range(60):
        tree = gp.PrimitiveTree(generator(toolbox.pset, 0, 4))
        again = gp.PrimitiveTree.from_string(str(tree), toolbox.pset)
        assert str(again) == str(tree) and gp.compile(again, toolbox.pset) == toolbox.pset.interpret(tree)
    with pytest.raises(TypeError):
        gp.PrimitiveTree.from_string("learner(image, data, 1.0, 'adam', 64, 'none', 32)", toolbox.pset)


def test_a_loop_on_plain_trees_of_the_users_own_class(toolbox):
    fitness = type("Least", (base.Fitness,), {"weights": (-1.0, -1.0)})
    people = [gp.PrimitiveTree(gp.genHalfAndHalf(toolbox.pset, 1, 3)) for _ in range(12)]
    for one in people:
        one.fitness = fitness()
    people, _ = algorithms.eaMuPlusLambda(people, toolbox, 8, 8, 0.4, 0.6, 3, verbose=False)
    assert {type(one) for one in people} == {gp.PrimitiveTree}
    result = toolbox.finish(people)
    assert result.trials > 20 and result.best.expression in set(map(str, people))
