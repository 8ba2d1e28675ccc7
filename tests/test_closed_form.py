"""Searches with the closed form, and on small data: first with the fake trainer, then with the real one."""

import json
import threading
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from scipy.special import log_softmax
from support import TINY, command, journal, outcome, photos, screenings, shapes, write_folders
from test_training import Bench

import gpnas
from gpnas.data.dataset import FITTED
from gpnas.errors import InvalidCandidate
from gpnas.methods import METHODS
from gpnas.registry import built_in
from gpnas.run.choice import choose
from gpnas.run.settings import Settings
from gpnas.spec.fidelity import Fidelity
from gpnas.training.checkpoints import read_answers
from gpnas.training.jobs import TrainJob
from gpnas.training.learner import Learner

HOG = "ridge_head(as_branch(hog(image)))"
MIXED = "union_of(pooled(gamma(image), 'mobilenet_v3', 2, 32), as_branch(pca(hog(image), 8)))"
PLUGIN = """
import gpnas

@gpnas.primitive
def profile(image: gpnas.Image) -> gpnas.Vector:
    return image.mean(axis=(1, 2))

@gpnas.mutation(rate=1, closed_form=True)
def nothing(tree, pset):
    assert tree.root.name == "ridge_head"
    return (tree,)
"""


@pytest.fixture
def both(search, tmp_path, monkeypatch):
    monkeypatch.setattr("gpnas.run.choice.locate", lambda *_: tmp_path)
    return lambda name="run", **own: search(name, **{"exclude": [], "backbones": ["mobilenet_v3"], **own})


@pytest.mark.parametrize("method", ["gp", "random"])
def test_both_scorers_search_and_a_seed_repeats_on_any_workers_and_after_a_crash(both, fake, tmp_path, method):
    whole = both("whole", method=method, trials=150, workers=1).directory
    scorers = Counter(one["scorer"] for one in journal(whole) if not one["rung"] and one["origin"] != "seed")
    assert scorers["closed-form"] > 2 * scorers["gradient"] > 20
    fake.jobs.clear()
    fake.before_job = staticmethod(lambda job: 1 / (len(fake.jobs) < 90))
    with pytest.raises(ZeroDivisionError):
        both(method=method, trials=150, workers=5)
    fake.before_job = staticmethod(lambda job: None)
    gpnas.resume(tmp_path / "run", progress=False)
    assert outcome(tmp_path / "run") == outcome(whole)


@pytest.mark.parametrize("method", METHODS)
def test_no_worker_waits_for_the_end_of_a_generation(search, fake, method):
    """One training of the second generation ends only when one of a later generation has begun."""
    released = threading.Event()

    def hold(job):
        if len(screenings(fake)) >= 40:
            released.set()
        elif len(screenings(fake)) >= 14 and not fake.held:
            fake.held = True
            assert released.wait(20)

    fake.before_job, fake.held = staticmethod(hold), False
    assert search(method=method, time="1h", trials=50, workers=2).trials == 50 and fake.held


def test_a_timed_run_goes_on_from_its_journal(both, fake):
    run = both(time="1h", trials=120).directory
    before = journal(run)
    result = gpnas.resume(run, trials=200, time="2h", data=shapes(side=32), progress=False)
    later = [one for one in journal(run)[len(before) :] if not one["rung"]]
    assert result.trials == 200 and len(later) == 80 and min(one["generation"] for one in later) > 5
    assert {one["id"] for one in before if one["origin"] == "evolved"} & {one["parent"] for one in later}


@pytest.mark.parametrize(
    ("settings", "scorers"),
    [
        ({"layers": [], "backbones": []}, {"closed-form"}),
        ({"gp": {"seeds": [HOG]}}, {"closed-form"}),
        ({"gp": {"seeds": [TINY]}}, {"gradient"}),
        ({"layers": ["block", "pooling"]}, {"gradient"}),
        ({"training": {"epochs": 2}}, {"gradient"}),
    ],
)
def test_the_settings_and_the_seeds_say_which_scorers_search(both, settings, scorers):
    assert {one["scorer"] for one in journal(both(trials=40, **settings).directory)} == scorers


def test_generations_zero_scores_the_seeds_alone(both):
    assert {one["origin"] for one in journal(both(trials=500, gp={"generations": 0}).directory)} == {"seed"}


def test_unions_that_differ_only_in_spelling_are_one_candidate(tmp_path):
    bench, pooled = Bench(tmp_path), "pooled(image, 'mobilenet_v3', {}, 32, {}, 'max')"
    both_stages = f"union_of({pooled.format(3, 1)}, union_of({pooled.format(4, 1)}, {pooled.format(3, 1)}))"
    ids = [bench.plan(f"ridge_head({one})").id for one in (both_stages, pooled.format(4, 2), pooled.format(4, 3))]
    assert ids[0] == ids[1] != ids[2]


def test_a_step_that_is_fitted_on_labels_is_kept_out_of_the_closed_form(tmp_path):
    with pytest.raises(InvalidCandidate, match="discriminants is fitted on labels"):
        Bench(tmp_path).plan("ridge_head(as_branch(discriminants(hog(image))))")


def final(bench, text, samples=0):
    plan, data = bench.plan(text), bench.data
    return bench.runner.train(
        TrainJob(plan, Fidelity(data.size(FITTED), samples, data.size("validation"), final=True), 0, "last")
    )


@pytest.mark.parametrize("kernel", ["linear", "quadratic"])
def test_the_saved_network_gives_the_solved_answers_and_has_the_planned_size(tmp_path, mobilenet, kernel):
    from gpnas.training.builder import count_parameters

    bench, text = Bench(tmp_path, weights={"mobilenet_v3": mobilenet}), f"ridge_head({MIXED}, '{kernel}')"
    trained, (_, model) = final(bench, text), bench.ship(text)
    found = model.probabilities(bench.data.images("validation", 0, 99))
    solved = read_answers(bench.runner._path("last")).logits
    assert np.allclose(np.log(found), log_softmax(solved, axis=1), atol=0.01)
    assert trained.validation["accuracy"] > 0.9 and count_parameters(model.network) == bench.plan(text).parameters


def test_a_patient_is_left_out_whole(tmp_path):
    """The labels are random, and each patient's images are nearly the same."""
    rng, patients = np.random.default_rng(0), np.arange(180) // 3
    images = np.uint8(np.clip(photos(60, 16)[patients] + rng.normal(0, 40, (180, 16, 16, 3)), 0, 255))
    labels, text, found = (
        rng.integers(2, size=60)[patients],
        "ridge_head(as_branch(thumbnail(image, 4)), penalty=0.01)",
        [],
    )
    for name, data in (("images", (images, labels)), ("patients", (images, labels, patients))):
        with patch("gpnas.data.near_copies.find", lambda thumbnails, copies, labels: copies):
            bench = Bench(tmp_path / name, data, folds=True)
        screened = bench.runner.train(TrainJob(bench.plan(text), Fidelity(180, 0, 0), 0, "last"))
        found += [screened.validation["accuracy"], final(bench, text).validation["accuracy"]]
    assert min(found[:2]) > 0.75 and max(found[2:]) < 0.66


@pytest.mark.parametrize(
    ("layers", "scored"),
    [("dense(data, 256)", 150), ("features(discriminants(thumbnail(image, 16), 2, 0.01))", 50)],
    ids=["plain", "fitted-on-labels"],
)
def test_a_network_that_learns_random_labels_by_heart_is_cross_validated_to_chance(tmp_path, layers, scored):
    images = np.random.default_rng(0).integers(0, 255, (150, 16, 16, 3), np.uint8)
    bench, text = (
        Bench(tmp_path, (images, np.arange(150) % 2), folds=True),
        f"learner(image, {layers}, 'adam', 1.0, 16)",
    )
    with patch.object(Learner, "_loss", autospec=True, side_effect=Learner._loss) as traced:
        trained = final(bench, text, 16_000)
    assert trained.validation["images"] == scored and trained.validation["accuracy"] < 0.68
    assert traced.call_count <= 2 or gpnas.training.backend.NAME == "torch"  # for all four trainings
    stack, labels = bench.data.images(FITTED, 0, 150), bench.data.labels(FITTED)
    assert (bench.ship(text)[1].probabilities(stack).argmax(axis=1) == labels).mean() > 0.6 + 0.35 * (scored == 150)


def test_small_data_is_used_whole_from_the_command_to_an_export(tmp_path):
    """With a user's descriptor and mutation."""
    (tmp_path / "own.py").write_text(PLUGIN)
    write_folders(tmp_path / "data", *shapes(90))
    seeds = ["ridge_head(as_branch(profile(image)))", HOG]
    flags = [part for one in (f"gp.seeds={seeds}", "plugins=[own.py]", "backbones=[]") for part in ("--set", one)]
    done = command("run", "--data", "data", "--out", "run", "--trials", 60, *flags, cwd=tmp_path)
    assert done.returncode == 0 and "cross-validation" in done.stdout, done.stderr
    best = (result := json.loads((tmp_path / "run/result.json").read_text()))["best"]
    assert (result["trials"], result["failed"], best["estimate"]["images"]) == (60, 0, 90)
    assert best["test"] == best["validation"] and 0.8 < best["estimate"]["low"] < best["estimate"]["value"]
    assert any("nothing" in one["operators"] for one in journal(tmp_path / "run"))
    assert "learnt from all 90" in command("evaluate", "run", "data", cwd=tmp_path).stderr
    assert gpnas.export(tmp_path / "run", tmp_path / "model", format="onnx")["check"]["source"] == "training"
    images, labels = shapes(60, seed=5)
    assert (gpnas.load(tmp_path / "model").predict(images) == labels).mean() > 0.85


def test_with_shuffled_labels_the_estimate_covers_chance_though_the_best_score_does_not(tmp_path):
    data = photos(80, 16), np.arange(80) % 2
    best = gpnas.search(data, trials=700, layers=[], backbones=[], out=tmp_path / "run", progress=False).best
    assert best.estimate["low"] < 0.5 < best.estimate["high"] and best.estimate["value"] < best.validation["accuracy"]
    assert max(one["validation"].get("accuracy", 0) for one in journal(tmp_path / "run")) > 0.63


def test_a_timed_run_saves_a_first_model_at_once(both, fake, tmp_path):
    seen = []
    fake.before_job = staticmethod(lambda job: seen.append((tmp_path / "run/result.json").exists()))
    result = both(time="1h", trials=60)
    assert not seen[0] and seen[40] and not result.interrupted
    assert {f"models/{one.name}" for one in (tmp_path / "run/models").iterdir()} == {one.path for one in result.front}


@pytest.mark.parametrize("solved", [False, True])
def test_fine_tuning_starts_from_a_solved_head(tmp_path, mobilenet, solved):
    tree = "learner(image, global_max_pool(mobilenet_v3(data, 2, 32, 1)), 'adam', 1e-9)"
    bench = Bench(tmp_path, weights={"mobilenet_v3": mobilenet}, solve_head=solved)
    assert (bench.train(tree, 1).validation["accuracy"] > 0.8) == solved


def test_a_head_that_is_solved_for_a_fold_has_not_seen_it(tmp_path, mobilenet):
    data = photos(90, 32), np.arange(90) % 3
    bench = Bench(tmp_path, data, {"mobilenet_v3": mobilenet}, folds=True)
    tree = "learner(image, mobilenet_v3(data, 2, 32, 0), 'adam', 1e-9)"
    assert bench.train(tree, 1, final=True).validation["accuracy"] < 0.55


@pytest.mark.parametrize(("limit", "most"), [("parameters", 60_000), ("macs", 1_000_000)])
def test_a_limit_puts_a_whole_front_below_it(both, limit, most):
    front = both(trials=120, limits={limit: most}).front
    assert len(front) >= 3 and max(getattr(one, limit) for one in front) <= most
    assert max(getattr(one, limit) for one in both("free", trials=120).front) > most


def test_a_backbone_that_is_no_default_is_searched_if_a_seed_names_it_or_the_run_began_with_it():
    def chosen(earlier=(), **gp):
        return {"resnet18", "mobilenet_v2"} & set(choose(built_in(), Settings(gp=gp), earlier))

    assert chosen() == set() and chosen(["mobilenet_v2"]) == {"mobilenet_v2"}
    assert chosen(seeds=["default", "learner(image, resnet18(data))"]) == {"resnet18"}


def test_a_lone_backbone_gets_seeds_that_a_short_budget_can_afford(both):
    run = both(backbones=["efficientnet_b0"], trials=4).directory
    assert any("'efficientnet_b0', 6, 64" in one["expression"] for one in journal(run))


@pytest.mark.parametrize("kernel", ["linear", "quadratic"])
def test_a_closed_form_is_tested_as_its_saved_network_would_be(tmp_path, kernel):
    images, labels = shapes(300)
    labels[::3] = labels[100:200]  # or the loss would be 0, whatever the head
    bench, text = Bench(tmp_path, (images, labels)), f"ridge_head(as_branch(thumbnail(image, 4)), '{kernel}')"
    final(bench, text)
    (scores, model), labels = bench.ship(text), bench.data.labels("test")
    own = model.probabilities(bench.data.images("test", 0, len(labels)))[np.arange(len(labels)), labels]
    assert scores["test"]["loss"] == pytest.approx(-np.log(own).mean(), rel=0.01)
