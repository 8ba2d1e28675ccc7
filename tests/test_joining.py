"""Finalists that are shipped as one model."""

import json

import numpy as np
import pytest
from support import command, journal

import gpnas
from gpnas.scoring.stacking import choose
from gpnas.trees.seeds import read_seeds

# Brightness tells one half of the label, and only the network sees it; the other half is too fine for the network.
SOLVED = "ridge_head(as_branch(pca(hog(standardise_image(image), 2), 8)), 'linear')"
TRAINED = "learner(standardise(image), global_avg_pool(data), 'adam', 3.0, 16, resolution=2)"
BOTH = f"joined({SOLVED}, {TRAINED})"


def two_clues(count, seed=0):
    rng, labels = np.random.default_rng(seed), np.arange(count) % 4
    stripes = np.tile([[-12], [-12], [12], [12]], (4, 16))
    images = [
        90 + 60 * (label // 2) + (stripes.T if label % 2 else stripes) + rng.normal(0, 10, (16, 16)) for label in labels
    ]
    return np.uint8(images), np.array(list("abcd"))[labels]


def voters(*noises, count=1000):
    rng, labels = np.random.default_rng(0), np.arange(count) % 3
    return [np.eye(3)[labels] + rng.normal(0, noise, (count, 3)) for noise in noises], labels, np.ones(count)


def test_members_are_weighted_by_their_precision_and_noise_is_left_out():
    factors = choose(*voters(0.7, 100, 1.0), lambda _: True)
    assert factors == {0: pytest.approx(1 / 0.7**2, rel=0.15), 2: pytest.approx(1, rel=0.15)}


def test_a_twin_adds_nothing_and_a_member_must_fit():
    (first, second), labels, weights = voters(1, 1)
    assert list(choose([first, first + 0.001 * second], labels, weights, lambda _: True)) == [0]
    assert list(choose(*voters(1, 0.9, 1), lambda places: 1 not in places)) == [0, 2]


def test_as_a_seed_a_joined_model_stands_for_its_members():
    assert len(read_seeds(f"{BOTH}\n{SOLVED}")) == 3


@pytest.fixture(scope="module", params=[0, 3000], ids=["splits", "folds"])
def result(request, tmp_path_factory):
    settings = {"data.cross_validate_below": request.param, "data.near_copies": False, "evaluation.work": 3}
    return gpnas.train(BOTH, two_clues(400), out=tmp_path_factory.mktemp("joined"), progress=False, **settings)


def test_two_kinds_with_half_the_answer_each_are_joined_into_the_whole(result):
    best, *members = result.front
    assert best.expression.startswith("joined(") and "ridge_head" in best.expression and "learner" in best.expression
    assert max(one.validation["accuracy"] for one in members) < 0.7 < 0.9 < best.estimate["value"]
    images, labels = two_clues(200, seed=1)
    assert (result.load().predict(images) == labels).mean() > 0.9


def test_it_is_journalled_sized_and_saved_as_the_sum_of_its_members(result):
    from gpnas.training.builder import count_parameters

    trials = {f"{one['id']}-{one['rung']}": one for one in journal(result.directory)}
    (own,) = (one for one in trials.values() if one["id"] == result.best.id)
    sizes = [trials[name]["parameters"] for name in own["notes"]["factors"]]
    assert len(sizes) == 2 == result.trials
    assert result.best.parameters == sum(sizes) == count_parameters(result.load().network)


def test_its_scores_are_those_of_the_saved_network(tmp_path):
    images, labels = two_clues(600)
    np.savez(
        tmp_path / "data.npz", x_train=images[:400], y_train=labels[:400], x_test=images[400:], y_test=labels[400:]
    )
    settings = {"data.near_copies": False, "evaluation.work": 3, "progress": False}
    result = gpnas.train(BOTH, tmp_path / "data.npz", out=tmp_path / "run", **settings)
    probabilities = result.load().predict_proba(images[400:])
    loss = -np.log(probabilities[np.arange(200), np.arange(200) % 4]).mean()
    assert result.best.expression.startswith("joined(") and result.best.test["loss"] == pytest.approx(loss, abs=1e-3)
    gpnas.export(result.directory, tmp_path / "onnx", format="onnx")
    assert gpnas.load(tmp_path / "onnx").predict_proba(images[400:]) == pytest.approx(probabilities, abs=1e-3)
    done = command("resume", result.directory, "--trials", "+1")
    assert json.loads((result.directory / "result.json").read_text())["trials"] == 3, done.stderr


@pytest.mark.parametrize("settings", [{"evaluation.join": False}, {"limits.parameters": 40}])
def test_a_setting_or_a_limit_keeps_them_apart(tmp_path, settings):
    settings |= {"data.near_copies": False, "evaluation.work": 3, "progress": False}
    result = gpnas.train(BOTH, two_clues(400), out=tmp_path, **settings)
    assert {one["scorer"] for one in journal(result.directory) if one["rung"] == 3} == {"closed-form", "gradient"}
