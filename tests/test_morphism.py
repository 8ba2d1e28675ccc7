"""Prometheus: the paper's figures, the controller, and the toolbox on a fake trainer."""

import random
from collections import Counter
from dataclasses import replace

import keras
import numpy as np
import pytest
from deap import algorithms
from support import journal, shapes

import gpnas
from gpnas.methods.morphism import history as histories
from gpnas.methods.morphism.controller import Controller, annealed, reward, stretch
from gpnas.methods.morphism.history import Edit
from gpnas.methods.morphism.observation import graph_of
from gpnas.methods.morphism.policy import HEADS, Policy, Situation, a2c_loss
from gpnas.methods.morphism.settings import MorphismSettings, Scale
from gpnas.methods.preparation import Preparations
from gpnas.registry import built_in
from gpnas.search.rungs import Rungs
from gpnas.spec.candidate import Recipe
from gpnas.spec.plan import Planner
from gpnas.tasks.classification import TASK as CLASSIFICATION
from gpnas.training.jobs import TrainJob

PREPARATIONS = Preparations(built_in())
PAPER = Scale(30e6)


def read(edits="", chain="image"):
    return histories.read(f"morph({chain}, 'flip', 32, (64, 128, 256), {edits})", PREPARATIONS, Recipe())


def plan(history, channels=3):
    return Planner(built_in(), (32, 32, channels), 10, pytest.fail, CLASSIFICATION).plan(history.morph.candidate)


def graph(history):
    return graph_of(plan(history), history.morph.labels, 512)


def controller(**settings):
    random.seed(0)
    return Controller(MorphismSettings(**{"controller": "learned", **settings}), PAPER)


def decide(agent, history=None):
    history = history or read("add_conv(0, 1)")
    return agent.choose(graph(history), list(history.possible_edits()))


@pytest.mark.parametrize(
    ("edits", "channels", "parameters"),
    [
        ("", 3, 373_834),
        ("add_linear(1)", 3, 440_138),
        ("add_linear(1), add_conv(0, 2)", 3, 587_850),
        ("add_conv(1, 1)", 3, 521_546),
        ("add_conv(0, 2)", 3, 521_546),
        ("add_conv(0, 2)", 1, 520_394),
    ],
)
def test_the_papers_parameter_counts(edits, channels, parameters):
    assert plan(read(edits), channels).parameters == parameters


def test_the_worked_equations():
    assert reward(0.90, 0.92, 25_000_000, PAPER) == pytest.approx(-3)
    assert reward(0.9, 0.9, 30_000_000, PAPER) == pytest.approx(-20)
    assert float(a2c_loss(-1.0, 2.0, keras.ops.convert_to_tensor(0.5), 1.0)) == pytest.approx(2.6245)
    rungs = Rungs({"train": 1000, "validation": 10}, 1, CLASSIFICATION, epochs=25)
    fidelities = [rungs.fidelity(plan(read()), 0, stretch(373_834, size)) for size in (521_546, 1000, 2_000_000)]
    assert [fidelity.samples for fidelity in fidelities] == [35_000, 25_000, 100_000]
    rates = [annealed(accuracy, (0.8, 0.93), (5e-4, 1e-5)) for accuracy in (0.5, 0.865, 0.99)]
    assert rates == pytest.approx([5e-4, 2.55e-4, 1e-5])


def test_the_papers_sizes_scale_with_the_first_network_and_the_limit():
    assert Scale.fit(MorphismSettings(), 373_834, 10**9).threshold == pytest.approx(20e6)
    assert Scale.fit(MorphismSettings(), 3738.34, 10**9).cap == pytest.approx(3e5)
    assert Scale.fit(MorphismSettings(), 373_834, 600_000).threshold == pytest.approx(4e5)


def test_the_controllers_size_matches_the_authors_without_their_unused_head():
    policy, sizes = Policy(0), []
    for change in (lambda: None, lambda: policy.resize(48), lambda: policy.deepen("gcn")):
        change()
        sizes.append(policy.parameters + 7 * (policy.width + 26))
    policy.deepen("gcn")
    policy.resize(72)
    assert [*sizes, policy.parameters + 7 * 98] == [3059, 4915, 7267 + 1, 19_171 + 2]


def test_histories_round_trip_and_every_possible_edit_changes_the_network():
    random.seed(0)
    history = read(chain="blend(clahe(image), image)")
    for _ in range(25):
        edits, own = list(history.possible_edits()), graph(history)
        assert len({own.path(edit) for edit in edits}) == len(edits)
        assert plan(history).id not in {plan(history.then(edit)).id for edit in edits}
        history = history.then(random.choice(edits))
        changed = replace(history, preparation=PREPARATIONS.mutate(history.preparation)[0])
        assert histories.read(str(changed), PREPARATIONS, Recipe()).morph == changed.morph


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ("add_conv(3, 1)", "not there"),
        ("resize(0, 1, 2)", "not there"),
        ("add_conv(0, 1), add_skip(0, 1, 0)", "forwards"),
        ("add_conv(0, 1), add_skip(0, 0, 1), add_skip(0, 0, 1)", "already"),
        ("widen(0, 1)", "not one of"),
        ("add_linear(__import__('os'))", "expected a number"),
    ],
)
def test_a_wrong_history_is_named(edits, cause):
    with pytest.raises(gpnas.UserError, match=cause):
        read(edits)


def test_the_graph_has_a_node_for_each_operation_and_an_edge_for_a_skip():
    plain, skipped = graph(read("add_conv(2, 1)")), graph(read("add_conv(2, 1), add_skip(2, 0, 1)"))
    assert plain.features[:17, 0].tolist() == [1, 3, 4, 2, 1, 3, 4, 2, 1, 4, 2, 1, 4, 2, 3, 6, 0]
    assert np.count_nonzero(skipped.adjacency) - np.count_nonzero(plain.adjacency) == 4


def test_only_possible_edits_are_chosen():
    agent, history = controller(), read()
    chosen = Counter(decide(agent, history).edit for _ in range(80))
    assert set(chosen) <= set(history.possible_edits())
    assert {edit.kind for edit in chosen} == {"add_conv", "add_linear", "resize"}


@pytest.mark.parametrize("best", [Edit("resize", (1, 0, 1.5)), Edit("add_skip", (0, 0, 1))], ids=str)
def test_it_learns_the_best_edit(best):
    agent, hits = controller(), []
    for _ in range(250):
        decision = decide(agent)
        hits.append(decision.edit == best)
        partly = (decision.edit.kind == best.kind) * (1 + (decision.edit.stage == best.stage))
        agent.reward(decision, partly + 3.0 * hits[-1] + random.gauss(0, 0.3))
    assert sum(hits[-30:]) >= 24


def test_growth_changes_no_output_and_pruning_reverses_it():
    agent = controller()
    policy, situation = agent.policy, Situation(graph(read("add_conv(0, 1)")), np.ones(25, np.float32))
    made = set()
    for _ in range(10):
        for _ in range(2):  # opens the gates
            agent.reward(decide(agent), 5.0)
        before, size = policy.scores(situation), policy.parameters
        made.add(policy.grow())
        assert policy.parameters > size
        assert all(np.allclose(after, before[head], atol=1e-4) for head, after in policy.scores(situation).items())
    assert made == {"deepen_gcn", "widen", "deepen_head"}
    while policy.prune():
        agent.reward(decide(agent), 1.0)
    assert policy.depth("gcn") == 1 and 16 <= policy.width < 24 and not any(map(policy.depth, HEADS))


@pytest.mark.parametrize("self_editing", [True, False])
def test_it_grows_on_stagnation_and_prunes_on_repeated_failures(self_editing):
    agent = controller(self_editing=self_editing)
    size = agent.policy.parameters
    assert [agent.end_generation(accuracy) for accuracy in (0.5, 0.4, 0.6, *[0.6] * 5)] == [False] * 7 + [True]
    assert (agent.policy.parameters > size) == self_editing

    def sizes_after(failures):
        return [agent.reward(decide(agent), 0.0, failed) or agent.policy.parameters for failed in failures]

    assert len(set(sizes_after([True] * 3))) == 1  # it is too small to prune
    agent.policy.resize(108)
    sizes = sizes_after([True, True, False, True, True, True])
    assert len(set(sizes[:5])) == 1 and (sizes[5] < sizes[4]) == self_editing


def test_a_stock_loop_rewards_the_controller_and_mates_by_stages(fake, tmp_path):
    with gpnas.toolbox(
        "morphism", data=shapes(side=32), backbones=[], out=tmp_path / "run", morphism={"controller": "learned"}
    ) as toolbox:
        before = toolbox.controller.policy.weights["kind/kernel"].copy()
        people, _ = algorithms.eaSimple(toolbox.population(n=8), toolbox, 0.3, 0.8, 4, verbose=False)
        assert not np.allclose(toolbox.controller.policy.weights["kind/kernel"], before)
        assert {member.expression for member in toolbox.finish(people).front} <= set(map(str, people))
        first = toolbox.parse("morph(image, 'none', 32, (8, 8, 8), add_conv(0, 1), resize(1, 0, 2))")
        second = toolbox.parse("morph(image, 'none', 32, (4, 4, 4), add_conv(0, 2), add_conv(2, 1))")
    assert str(first.history.with_stages(second.history, [0])).endswith("(4, 8, 8), resize(1, 0, 2), add_conv(0, 2))")
    assert "swap_stages" in {name for one in journal(tmp_path / "run") for name in one["operators"]}


def test_an_edit_over_the_cap_is_punished_and_never_trained(search, fake, monkeypatch):
    rewards, learn = [], Controller.reward
    monkeypatch.setattr(
        Controller, "reward", lambda *given, **named: rewards.append(given[2]) or learn(*given, **named)
    )
    morphism = {"selection": "paper", "widths": (8, 16, 32), "size_cap": 6500}
    for seed in range(4):
        search(str(seed), method="morphism", trials=6, seed=seed, morphism=morphism)
    assert -50 in rewards and max(job.plan.parameters for job in fake.jobs) <= 6500


def test_the_papers_chain_follows_reverts_and_scales_its_training(search, fake, monkeypatch):
    script, train = [0.80, 0.79, 0.60, 0.77, 0.75, 0.78, 0.79, 0.82, 0.81], fake.train

    def scripted(pool, job):
        trained = train(pool, job)
        return replace(trained, validation={**trained.validation, "accuracy": script[len(fake.jobs) - 1]})

    monkeypatch.setattr(fake, "train", scripted)
    morphism = {"selection": "paper", "controller": "learned", "preparing": 0, "pretraining": 2}
    run = search(
        method="morphism", trials=9, morphism=morphism, training={"epochs": 25}, evaluation={"inherit": True}
    ).directory
    trials = journal(run)
    numbers = {one["id"]: one["number"] for one in trials}
    # Trial 2 is undone, 4 is too far below the best, and 5 is the fifth without a new best.
    assert [numbers.get(one["parent"]) for one in trials] == [None, 0, 1, 1, 3, 0, 0, 6, 7]
    jobs = [job for job in fake.jobs if isinstance(job, TrainJob)]
    growth = [max(1, job.plan.parameters / job.parent.plan.parameters) for job in jobs[1:]]
    epochs = [job.fidelity.samples // job.fidelity.images for job in jobs]
    assert epochs == [50, *(min(100, int(25 * ratio + 0.5)) for ratio in growth)]
    assert sum(len(one["notes"].get("self_edits", [])) for one in trials) == 1


def test_train_takes_a_history(fake, tmp_path):
    text = "morph(grey(image), 'flip', 12, (8, 8, 8), add_linear(2))"
    assert gpnas.train(text, shapes(), out=tmp_path / "run", backbones=[], progress=False).best.expression == text
