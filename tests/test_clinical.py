"""Clinical scores against scikit-learn's, and their intervals against theory."""

import json

import numpy as np
import pytest
from sklearn import metrics

from gpnas.errors import UserError
from gpnas.run.directory import Member
from gpnas.run.shipping import ignored_classes
from gpnas.search.objectives import default_objectives
from gpnas.training.clinical import Sample, positive_class, report


def answers(count, classes, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    odds = np.round(rng.random((count, classes)) + 0.4 * np.eye(classes)[labels], 1) + 0.1  # with many ties
    return labels, odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("classes", [2, 5])
def test_scores_equal_scikit_learns(classes):
    labels, odds = answers(400, classes)
    called, average = odds.argmax(axis=1), "binary" if classes == 2 else "macro"
    found = report(labels, odds, range(classes))
    rest = [metrics.recall_score(labels != one, called != one) for one in range(classes)]
    expected = {
        "sensitivity": metrics.recall_score(labels, called, average=average),
        "specificity": rest[1] if classes == 2 else np.mean(rest),
        "precision": metrics.precision_score(labels, called, average=average),
        "f1": metrics.f1_score(labels, called, average=average),
        "kappa": metrics.cohen_kappa_score(labels, called),
        "auc": metrics.roc_auc_score(labels, odds[:, 1] if classes == 2 else odds, multi_class="ovr"),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert found["confusion_matrix"] == metrics.confusion_matrix(labels, called).tolist()
    assert all(low < found[name] < high for name, (low, high) in found["intervals"].items())


def test_a_resample_scores_as_the_repeated_images_would():
    (labels, odds), units = answers(200, 2), np.arange(200) // 5
    sample = Sample(labels, odds, units, odds.argmax(axis=1))
    by_class, overall = sample.scores()
    weights = sample.weights[units, 7]
    assert by_class["auc"][1, 7] == pytest.approx(metrics.roc_auc_score(labels, odds[:, 1], sample_weight=weights))
    assert overall["kappa"][7] == pytest.approx(
        metrics.cohen_kappa_score(labels, odds.argmax(1), sample_weight=weights)
    )


def test_intervals_are_over_patients_where_known():
    patients, labels = np.arange(2000) // 20, np.arange(2000) % 2
    odds = np.eye(2)[np.where(patients < 80, labels, 1 - labels)]
    for groups, units in ((None, 2000), (patients, 100)):
        low, high = report(labels, odds, "ab", groups)["intervals"]["accuracy"]
        assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / units), rel=0.15)


def test_each_patient_counts_once():
    found = report(np.array([0, 0, 0, 1]), np.eye(2)[[0, 0, 0, 0]], "ab", np.array([5, 5, 5, 9]))
    assert (found["accuracy"], found["patient_accuracy"], found["patients"], found["precision"]) == (0.75, 0.5, 2, 0)
    (warning,) = ignored_classes(Member("", "", "", 0, 0, found, {}, ""))
    assert warning.endswith(": b")


def test_what_is_undefined_is_null():
    found = report(np.zeros(3, int), np.eye(2)[[0, 0, 0]], ["benign", "malignant"])
    assert [found[name] for name in ("sensitivity", "specificity", "auc", "kappa")] == [None, 1, None, None]
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_the_positive_class():
    pairs = [("benign", "malignant"), ("cancer", "Normal"), ("idc", "non-idc"), (0, 1), ("melanoma", "nodule")]
    assert [positive_class(pair, None) for pair in pairs] == [1, 0, 0, 1, 1]
    assert positive_class((0, 1), "0") == 0 and positive_class("abc", None) is None
    with pytest.raises(UserError, match=r"data\.positive"):
        positive_class("ab", "c")


@pytest.mark.parametrize(("counts", "error"), [([50, 50], "error"), ([69, 31], "error"), ([90, 10], "balanced_error")])
def test_skewed_classes_change_the_default_objective(counts, error):
    assert default_objectives(np.repeat([0, 1], counts)) == [error, "parameters"]
