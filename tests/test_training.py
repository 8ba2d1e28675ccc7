"""Building and training real Keras models, in this process."""

import random
from dataclasses import replace
from threading import Event
from unittest.mock import patch

import keras
import numpy as np
import pytest
from support import TINY, shapes

from gpnas.data.dataset import prepare, read
from gpnas.data.settings import DataSettings
from gpnas.errors import InvalidCandidate
from gpnas.execution.job_runner import JobRunner
from gpnas.registry import built_in
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.plan import Planner
from gpnas.tasks import open_model
from gpnas.tasks.classification import TASK as CLASSIFICATION
from gpnas.tasks.generation import TASK as GENERATION
from gpnas.training import augment, backend, features, trainer
from gpnas.training.builder import count_parameters
from gpnas.training.calibration import Calibration
from gpnas.training.jobs import Interrupted, RunContext, ShipJob, TrainingSettings, TrainJob, TrialFailed
from gpnas.training.optimizers import OPTIMIZERS
from gpnas.trees.generator import generate
from gpnas.trees.parser import parse
from gpnas.trees.space import Space

PSET = Space(built_in())
LAYERS = [entry for entry in built_in().values() if entry.kind == "layer" and "lstm" not in entry.name]


class Bench:
    def __init__(
        self, folder, data=None, weights=None, cache_bytes=1 << 28, task=CLASSIFICATION, folds=False, **training
    ):
        options = task, DataSettings(frames=3, cross_validate_below=3000 * folds), 0
        self.folder = folder
        self.data = prepare(read(shapes(300) if data is None else data, *options), *options, folder / "data")
        context = RunContext(
            self.data.folder, folder / "cache", folder / "weights", cache_bytes, 1, TrainingSettings(**training),
            measures=("frechet",) * (task is GENERATION), task=task.name,
        )  # fmt: skip
        self.runner = JobRunner(replace(context, weights=weights or {}), Event(), "float32")
        self.planner = Planner(built_in(), self.data.format.shape, len(self.data.classes), self.runner.probe, task)

    def plan(self, text):
        return self.planner.plan(PSET.interpret(parse(PSET, text))) if isinstance(text, str) else text

    def train(self, text, samples=1500, start_from=None, timeout=None, **fidelity):
        plan = self.plan(text)
        fidelity = Fidelity(self.data.sizes["train"] * plan.views, samples, self.data.sizes["validation"], **fidelity)
        return self.runner.train(TrainJob(plan, fidelity, 7, "last", start_from, timeout))

    def ship(self, text):
        """Uncalibrated, so that its loss can be compared with its training's."""
        with patch.object(Calibration, "fit", return_value=Calibration(1.0, np.zeros(len(self.data.classes)))):
            scores = self.runner.ship(ShipJob(self.plan(text), "last", self.folder / "model", self.data.sizes["test"]))
        return scores, open_model(self.folder / "model", self.folder / "plugins", trust=False)


def agree(trained, shipped, tolerance):
    return {name: shipped[name] for name in trained} == pytest.approx(trained, abs=tolerance)


@pytest.fixture
def bench(tmp_path):
    yield Bench(tmp_path)
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("entry", LAYERS, ids=lambda entry: entry.name)
def test_a_layers_rule_matches_the_layer(bench, entry):
    random.seed(entry.name)
    built = 0
    for shape in [(8, 8, 1), (7, 12, 3), (1, 1, 5), (2, 3, 16), (10,)] * 3:
        params = tuple((gene.name, gene.draw()) for gene in entry.genes)
        inputs = (shape, random.choice([shape, (4, 4, 2)]))[: len(entry.inputs)]
        try:
            ruled = entry.shape(*inputs, **dict(params))
        except ValueError:
            continue
        assert ruled[:3] == bench.runner.probe(entry.name, params, inputs)[:3]
        built += 1
    assert built >= 5


def test_inferred_shapes_and_parameters_equal_the_real_ones(tmp_path):
    bench = Bench(tmp_path, (shapes(60, 20)[0][:, :14], shapes(60)[1]))
    pset = Space({name: entry for name, entry in built_in().items() if not entry.pretrained})
    random.seed(0)
    checked = 0
    while checked < 25:
        try:
            plan = bench.planner.plan(pset.interpret(generate(pset, 2, 6)))
        except InvalidCandidate:
            continue
        model = bench.runner.builder.trainable_part(plan).model
        inputs = features.Features(bench.runner.store, plan).read("train", 0)
        assert count_parameters(model) == plan.parameters
        assert [values.shape[1:] for values in inputs] == [tuple(tensor.shape[1:]) for tensor in model.inputs]
        checked += 1


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_learns(bench, optimizer):
    tiny = bench.plan(TINY).candidate
    plan = bench.planner.plan(replace(tiny, recipe=replace(tiny.recipe, optimizer=optimizer)))
    assert bench.train(plan, 3000).validation["accuracy"] > 0.85


def test_a_sigmoid_output_is_scaled_to_sum_to_one_and_a_penalty_shrinks_it(bench):
    plain, sizes = bench.plan(TINY).candidate, []
    for l1 in (0.0, 0.05):
        plan = bench.planner.plan(replace(plain, recipe=replace(plain.recipe, output="sigmoid", l1=l1)))
        assert bench.train(plan).validation["accuracy"] > 0.6
        with np.load(bench.folder / "weights/last.npz") as archive:
            sizes.append(np.abs(list(archive.values())[-2]).sum())
    assert sizes[1] < 0.7 * sizes[0] and np.allclose(bench.ship(plan)[1].predict_proba(shapes(4)[0]).sum(axis=1), 1)


def test_a_training_repeats_exactly_and_can_go_on_from_its_weights(bench):
    text = "learner(image, dense(dropout(conv(data, 8, 3, 2, 'valid', 'elu', 0.001))), augmentation='shift')"
    first, second = (bench.train(text, 300, cores=2).validation for _ in range(2))
    assert first == second and bench.train(text, 300, "last").validation["loss"] < first["loss"]


def test_batch_norm_statistics_are_fresh_after_a_few_steps(bench):
    text = "learner(image, global_max_pool(batch_norm(conv(data, 8))), 'adam', 0.25)"
    bench.train(text, 256)
    _, model = bench.ship(text)
    inner = next(layer for layer in model.network.layers if isinstance(layer, keras.Model))
    norm = next(layer for layer in inner.layers if isinstance(layer, keras.layers.BatchNormalization))
    seen = keras.Model(inner.input, norm.input).predict(model.inputs(bench.data.images("train", 0, 200))[0], verbose=0)
    assert np.allclose(keras.ops.convert_to_numpy(norm.moving_variance), seen.var(axis=(0, 1, 2)), atol=0.03)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns_and_ships_in_float32(bench, policy):
    bench.runner.policy = policy
    assert bench.train(TINY).validation["accuracy"] > 0.85
    scores, model = bench.ship(TINY)
    assert scores["test"]["accuracy"] > 0.85 and model.network.compute_dtype == "float32"


def test_a_strided_pointwise_convolution_trains_as_it_ships(tmp_path):
    """oneDNN's own backward pass crashes on this shape with AVX-512."""
    bench = Bench(tmp_path, shapes(120, side=96))
    text = "learner(image, global_max_pool(conv_block(data, 96, 1, 'stride')))"
    assert agree(bench.train(text, 256).validation, bench.ship(text)[0]["validation"], 1e-4)


@pytest.mark.skipif(backend.NAME != "tensorflow", reason="the others keep their stock kernels")
@pytest.mark.parametrize("sides", [(2, 3), (7, 8)])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel, padding", [(1, "same"), (3, "same"), (4, "valid"), (5, "same")])
@pytest.mark.parametrize("kind", ["full", "depthwise"])
def test_a_rerouted_convolution_has_the_stock_output_and_gradients(kind, kernel, padding, stride, sides):
    import tensorflow as tf

    sides = sides if padding == "same" else np.add(sides, kernel).tolist()
    options = {"strides": stride, "padding": padding, "activation": "tanh", "bias_initializer": "ones"}
    layer = (
        keras.layers.Conv2D(4, kernel, **options) if kind == "full" else keras.layers.DepthwiseConv2D(kernel, **options)
    )
    layer(keras.Input((*sides, 3)))
    x = tf.constant(np.random.default_rng(0).normal(size=(2, *sides, 3)), "float32")

    def results():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return [y, *tape.gradient(y, [x, *layer.weights], y)]

    stock = results()
    backend.speed_up(layer)
    for own, expected in zip(results(), stock, strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-4)


def test_data_larger_than_a_window_and_the_cache_still_trains(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CPU_WINDOW_BYTES", 1)
    bench = Bench(tmp_path, shapes(2000), cache_bytes=0)
    assert bench.train(TINY.replace("image", "grey(image)"), 4000).validation["accuracy"] > 0.9


def test_a_saved_pipeline_scores_what_its_training_scored(bench):
    text = (
        "learner(standardise(image), concatenate(global_max_pool(conv(data, 8)), features(hog(image))), resolution=10)"
    )
    trained = bench.train(text)
    scores, model = bench.ship(text)
    assert agree(trained.validation, scores["validation"], 1e-4)
    x, y = shapes(60, seed=5)
    assert (model.predict(x) == y).mean() > 0.85 and model.predict(x[0]).tolist() == model.predict(list(x[:1])).tolist()


def test_steps_are_fitted_on_training_images_and_prefixes_are_computed_once(bench, monkeypatch):
    fitted, ran = [], []
    fit_step, run_step = features.fit_step, features.run_step
    monkeypatch.setattr(features, "fit_step", lambda *given: fitted.append(given[2]) or fit_step(*given))
    monkeypatch.setattr(features, "run_step", lambda *given: ran.append(given[1].op) or run_step(*given))
    bench.train("learner(standardise(image), data)", 64)
    chunks = ran.count("standardise")
    bench.train("learner(sobel(standardise(image)), dense(data))", 64)
    assert ran.count("standardise") == ran.count("sobel") == chunks == 5
    (seen,) = fitted
    assert np.allclose(seen * 255, bench.data.images("train", 0, 1000))


def test_frozen_features_are_cached_and_a_tuned_backbone_ships_whole(tmp_path, mobilenet, monkeypatch):
    bench = Bench(tmp_path, weights={"mobilenet_v3": mobilenet})
    text = "learner(image, global_max_pool(mobilenet_v3(data, 2, 48, 1)), 'adam', augmentation='mirror')"
    trained = bench.train(text)
    monkeypatch.setattr(bench.runner.store, "frozen_layer", None)
    assert bench.train(text).validation == trained.validation and trained.images == 2 * bench.data.sizes["train"]
    scores, model = bench.ship(text)
    assert agree(trained.validation, scores["validation"], 1e-3) and scores["test"]["accuracy"] > 0.85
    assert count_parameters(model.network) == bench.plan(text).parameters


def test_a_flip_that_changes_the_class_shows_in_the_score(bench):
    """Turning swaps the two kinds of bar."""
    plain, turned = (bench.train(TINY[:-1] + f", '{kind}')").validation["loss"] for kind in ("flips", "dihedral"))
    assert plain < 0.3 < 0.45 < turned


@pytest.mark.parametrize(("kind", "count"), [("none", 1), ("mirror", 2), ("flips", 4), ("dihedral", 8)])
def test_augmentation_shows_the_orientations_it_names(monkeypatch, kind, count):
    monkeypatch.setattr(augment, "SHIFT", 1e-9)
    monkeypatch.setattr(augment, "MIN_SHIFT", 0)
    images = np.arange(2 * 25, dtype=np.float32).reshape(2, 5, 5, 1)
    (moves,) = augment.Augmenter(kind, [(5, 5, 1)], np.random.default_rng(0)).draw(np.ones(200, int))
    batch = keras.ops.convert_to_numpy(augment.gather(*map(keras.ops.convert_to_tensor, (images, *moves))))
    assert {image.tobytes() for image in batch} == {
        features._oriented(images[1:], view).tobytes() for view in range(count)
    }


def test_cached_orientations_take_turns_and_each_is_shown_once(bench):
    plan = replace(bench.plan("learner(image, data, augmentation='flips')"), frozen=(99,))
    own, upright = features.Features(bench.runner.store, plan), bench.data.images("train", 0, 128)
    per_view = len(own.chunks("train", bench.data.sizes["train"]))

    def view(chunk):
        (images,), start = own.read("train", chunk, training=True), chunk % per_view * 64
        return next(
            at for at in range(4) if np.array_equal(images, features._oriented(upright[start : start + 64], at))
        )

    assert [view(0), view(1)] == [0, 1]
    assert sorted(view(1 + turn * per_view) for turn in range(4)) == [0, 1, 2, 3]
    assert np.array_equal(own.read("validation", 0)[0], bench.data.images("validation", 0, 64))


def test_stain_augmentation_moves_along_the_stains_and_spares_blank_tiles():
    haematoxylin = np.exp(-augment.STAINS[0]).astype(np.float32)
    images = np.stack(
        [np.tile(haematoxylin, (4, 4, 1)), np.ones((4, 4, 3), np.float32), np.zeros((4, 4, 3), np.float32)]
    )
    (moves,) = augment.Augmenter("stain", [(4, 4, 3)], np.random.default_rng(0)).draw(np.arange(300) % 3)
    batch = keras.ops.convert_to_numpy(augment.gather(*map(keras.ops.convert_to_tensor, (images, *moves))))
    amounts = -np.log(batch[0::3, 0, 0]) @ np.linalg.inv(augment.STAINS)
    assert amounts[:, 0].std() > 0.1 and np.abs(amounts[:, 1:]).max() <= augment.STAIN_OFFSET + 1e-4
    assert np.isfinite(batch).all() and np.abs(batch[1::3] - 1).max() < 0.1


def test_the_papers_early_stop_ends_a_training_that_only_overfits(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (300, 12, 12, 3), np.uint8), np.arange(300) % 3
    trained = Bench(tmp_path, noise, patience=1, schedule="constant").train("learner(image, dense(data))", 20_000)
    assert trained.samples < 2000


def test_failures_and_stops_are_told_apart_from_bugs(bench):
    with pytest.raises(TrialFailed, match="not finite"):
        bench.train("learner(image, dense(dense(dense(dense(data)))), 'sgd', 9e8)")
    with pytest.raises(TrialFailed, match="timed out"):
        bench.train(TINY, 10**9, timeout=0.5)
    assert bench.train(TINY, 10**9, seconds=1).samples < 10**9
    bench.runner.stop.set()
    with pytest.raises(Interrupted):
        bench.train(TINY)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="only JAX fuses steps")
def test_fused_steps_learn_as_single_ones_do(tmp_path):
    text = "learner(image, global_max_pool(dropout(conv_block(data, 8), 0.1)), 'muon', 1.0, 16, 'shift')"
    single, fused = (Bench(tmp_path / str(steps), fused_steps=steps).train(text, 3328) for steps in (1, 13))
    assert fused.samples == single.samples and fused.validation["accuracy"] > 0.9
    assert fused.validation["loss"] != single.validation["loss"] == pytest.approx(fused.validation["loss"], abs=0.1)


def test_running_out_of_memory_fails_the_trial(bench, monkeypatch):
    monkeypatch.setattr(trainer.Trainer, "train", lambda *_: keras.ops.ones((1 << 22, 1 << 22)).block_until_ready())
    with pytest.raises(TrialFailed, match="out of memory"):
        bench.train(TINY)
