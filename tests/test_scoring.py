"""The closed form's algebra, against brute force."""

import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from gpnas.data.splits import cut_folds, two_of_each_first
from gpnas.scoring import head, ridge, unions
from gpnas.scoring.optimism import optimism, pack, unpack
from gpnas.scoring.ridge import Problem


def blobs(count, width, classes=3, signal=1.0, seed=0):
    rng, labels = np.random.default_rng(seed), np.arange(count) % classes
    centres = np.random.default_rng(0).normal(size=(classes, width))
    return (5 + signal * centres[labels] + rng.normal(size=(count, width))).astype(np.float32), labels


def one_hot(labels, families=None):
    count = len(labels)
    return Problem(csr_array((np.ones(count, np.float32), labels, np.arange(count + 1))), np.ones(count, "f"), families)


@pytest.mark.parametrize("width", [5, 90], ids=["primal", "dual"])
@pytest.mark.parametrize("families", [40, 11, 2])
def test_held_out_answers_are_those_of_a_fit_without_the_family(width, families):
    rng = np.random.default_rng(families)
    features, targets, weights = rng.normal(size=(40, width)), rng.normal(size=(40, 3)), rng.uniform(0.2, 3, 40)
    kin = 7 * (np.arange(40) if families == 40 else rng.integers(families, size=40))
    coefficients, held_out = ridge.solve(features, Problem(targets, weights, kin), 0.3)
    brute = Ridge(0.3, fit_intercept=False)
    assert np.allclose(coefficients, brute.fit(features, targets, weights).coef_.T)
    for own in (kin == family for family in np.unique(kin)):
        assert np.allclose(
            held_out[own], brute.fit(features[~own], targets[~own], weights[~own]).predict(features[own])
        )


@pytest.mark.parametrize("kernel", ["linear", "quadratic"])
def test_a_union_is_the_ridge_of_its_standardised_branches_and_reads_each_once(kernel):
    branches, labels, read = [blobs(30, width, seed=width)[0] * width for width in (3, 20)], np.arange(30) % 3, []
    scorer, problem = unions.Unions(), one_hot(labels, np.arange(30) // 2)

    def score(names):
        return scorer.held_out(
            names, lambda at: read.extend(at) or [branches[names[one]] for one in at], problem, kernel, 0.1
        )

    score([0])
    found, standard = score([0, 1]), [(own - mean) / by for own in branches for mean, by in [unions.standardiser(own)]]
    assert read == [0, 1] and [np.square(own).sum(1).mean() for own in standard] == pytest.approx([1, 1], 1e-4)
    matrix = unions.kernel_of(np.hstack(standard) @ np.hstack(standard).T / 2, kernel).astype(float)
    alpha = np.linalg.solve(matrix[2:, 2:] + 0.1 * np.eye(28), np.eye(3)[labels[2:]])
    assert np.allclose(found[:2], matrix[:2, 2:] @ alpha, atol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "quadratic"])
@pytest.mark.parametrize("penalty", [0.01, 3.0])
def test_noise_scores_no_better_than_chance(kernel, penalty):
    features, labels = blobs(150, 600, signal=0)
    found = unions.Unions().held_out([0], lambda _: [features], one_hot(labels, np.arange(150)), kernel, penalty)
    assert (found.argmax(axis=1) == labels).mean() < 0.43


def test_a_constant_branch_adds_nothing():
    (features, labels), flat = blobs(60, 8, signal=3), np.full((60, 4), 0.1, np.float32)
    found = unions.Unions().held_out([0, 1], lambda _: [features, flat], one_hot(labels, np.arange(60)), "linear", 0.1)
    assert (found.argmax(axis=1) == labels).all()


def test_only_the_quadratic_head_learns_exclusive_or():
    features = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
    labels = (features.prod(axis=1) > 0).astype(int)
    for hidden, bounds in (((0, 0), (0, 0.65)), ((2, 32), (0.9, 1))):
        fitted, _, held_out = head.fit_head([features], [2], hidden, one_hot(labels, np.arange(600)), 0.1)
        for outputs in (held_out, fitted(features)):
            assert bounds[0] < (outputs.argmax(axis=1) == labels).mean() <= bounds[1]


@pytest.mark.parametrize("sketch", [64, 16])
def test_a_stream_learns_as_well_as_a_fit_in_memory(monkeypatch, sketch):
    (features, labels), (new, truth) = blobs(5000, 40, signal=0.6), blobs(1000, 40, signal=0.6, seed=1)
    exact = head.fit_head([features], [10, 30], (4, 16), one_hot(labels), 0.1)[0](new)
    monkeypatch.setattr(head, "SKETCH", sketch)
    streamed, count, _ = head.fit_head(np.array_split(features, 80), [10, 30], (4, 16), one_hot(labels), 0.1)
    assert count == 5000 and (streamed(new).argmax(axis=1) == truth).mean() > 0.85
    assert (np.abs(streamed(new) - exact).mean() < 0.02) == (sketch >= 40)


def test_memory_does_not_grow_with_the_images_or_by_a_class_for_each():
    def peak(count):
        part, labels = blobs(1000, 12, classes=1000, signal=30)
        problem = one_hot(np.resize(labels, count))
        tracemalloc.start()
        assert head.fit_head((part for _ in range(count // 1000)), [12], (0, 0), problem, 0.1)[1] == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(200_000) < 1.2 * peak(10_000)


def test_the_kept_gram_matrices_are_bounded(monkeypatch):
    monkeypatch.setattr(unions, "GRAM_BYTES", unions.KEPT_GRAMS * 30 * 30 * 4)
    (features, labels), scorer, read = blobs(30, 4), unions.Unions(), []
    for name in [*range(unions.KEPT_GRAMS + 1), 1, 0]:
        scorer.held_out(
            [name], lambda _, name=name: read.append(name) or [features], one_hot(labels, labels), "linear", 1
        )
    assert read[-2:] == [unions.KEPT_GRAMS, 0]


def test_a_sample_holds_two_families_of_even_the_rarest_class():
    labels, kin = np.r_[np.zeros(500, int), 1, 1, 1, 2], np.r_[np.arange(500), 500, 500, 501, 502]
    order = two_of_each_first(np.arange(504), labels, kin)
    assert order[:5].tolist() == [0, 500, 503, 1, 502] and sorted(order) == list(range(504))


def test_folds_keep_families_whole_and_share_out_a_rare_class():
    labels, kin = np.r_[np.zeros(294, int), np.ones(6, int)], np.arange(300) // 2
    folds = cut_folds(np.arange(300), labels, kin, np.random.default_rng(0))
    assert (folds[::2] == folds[1::2]).all() and np.bincount(folds[labels == 1]).tolist() == [2, 2, 2]
    assert np.bincount(folds) == pytest.approx([100] * 3, abs=4)


def test_the_best_of_many_guessers_is_brought_back_to_chance_and_a_clear_winner_is_not():
    weights, families, left = np.full(150, 1 / 150), np.arange(150), []
    for seed in range(20):
        right = np.random.default_rng(seed).random((500, 150)) < 0.5
        assert (unpack(list(map(pack, right[:3])), 150) == right[:3]).all()
        left.append(
            right.mean(axis=1).max()
            - optimism(right, np.ones(500, bool), np.zeros(500, bool), weights, families).likely
        )
    assert np.mean(left) == pytest.approx(0.5, abs=0.03)  # 0.62 without
    right[0, :140] = True
    assert optimism(right, np.ones(500, bool), np.zeros(500, bool), weights, families).likely < 0.01


def test_luck_that_was_bred_in_counts_against_the_low_end():
    """Each generation keeps its parent's answers but a few, which no resampling of the last can show."""
    rng, weights = np.random.default_rng(0), np.full(150, 1 / 150)
    right = [*(rng.random((10, 150)) < 0.5)]
    for _ in range(120):
        right.append(np.where(rng.random(150) < 0.03, rng.random(150) < 0.5, max(right, key=sum)))
    best, found = (
        max(map(np.mean, right)),
        optimism(np.array(right), np.ones(130, bool), np.arange(130) >= 10, weights, np.arange(150)),
    )
    assert best - found.likely > 0.6 and best - found.most < 0.58
