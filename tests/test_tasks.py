"""Generation and frame prediction, with real Keras models in this process."""

import os
import random

import keras
import numpy as np
import pytest
from gpnas.primitives._conv_lstm import ConvLstm
from PIL import Image
from scipy import linalg
from scipy.signal import correlate
from scipy.special import expit
from support import drifting, handwriting, shapes
from test_sane import Lab
from test_training import Bench

import gpnas
from gpnas.data import readers, sequences
from gpnas.data.dataset import prepare, read
from gpnas.data.pretrained import locate
from gpnas.data.settings import DataSettings
from gpnas.methods.sane.phenotype import grow
from gpnas.registry import built_in
from gpnas.spec.morphisms import labelled_origins
from gpnas.tasks.frame_prediction import TASK as FRAME_PREDICTION
from gpnas.tasks.generation import TASK as GENERATION
from gpnas.training import frechet, trainer
from gpnas.training.builder import Builder, count_parameters
from gpnas.training.transfer import inherit

RNG = np.random.default_rng(0)
BUILDER = Builder(built_in(), {})


def test_the_frechet_distance_in_closed_form():
    """Scaling by s and shifting by m moves a Gaussian of covariance C by |m|^2 + (s - 1)^2 trace(C)."""
    rows = RNG.normal(size=(200, 5)) @ RNG.normal(size=(5, 5))
    rows -= rows.mean(axis=0)
    assert frechet.distance(rows, 3 * rows + 2) == pytest.approx(5 * 4 + 4 * np.trace(np.cov(rows.T)))
    assert frechet.distance(rows, rows) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("features", [12, 90])
@pytest.mark.filterwarnings("ignore:Matrix is singular")
def test_the_frechet_distance_agrees_with_a_matrix_square_root(features):
    first, second = (RNG.normal(size=(count, features)) @ RNG.random((features, features)) for count in (60, 75))
    a, b = np.cov(first.T), np.cov(second.T)
    expected = np.square(first.mean(0) - second.mean(0)).sum() + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    assert frechet.distance(first, second) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["frechet", *["fid"] * bool(os.environ.get("GPNAS_FULL_TESTS"))])
def test_the_score_grows_with_the_damage(name):
    weights = {"inception_v3": locate(built_in()["inception_v3"].pretrained)} if name == "fid" else {}
    extract = frechet.extractor(name, (12, 12, 3), Builder(built_in(), weights))
    count = 24 if name == "fid" else 600
    real, other = extract(shapes(count)[0]), shapes(count, seed=1)[0].astype(np.float32) / 255
    noise = RNG.random(other.shape, np.float32)
    scores = [frechet.score(name, real, extract(other + share * (noise - other))) for share in (0, 0.5, 1)]
    assert scores == sorted(scores) and (name != "fid" or real.shape[1] == 2048)


@pytest.mark.parametrize("name", ["sane-cifar10-vgg", "sane-mnist", "sane-gan", "sane-moving-mnist", "sane-frames"])
def test_inferred_shapes_and_parameters_equal_the_real_ones(name):
    random.seed(name)
    lab = Lab(name, (11, 14, 3))
    for body in list(lab.walk(16))[2::4]:
        plan = lab.plan(body)
        model = BUILDER.trainable_part(plan).model
        zeros = [np.zeros((10, *one.shape[1:]), np.float32) for one in model.inputs]
        outputs = keras.tree.flatten(model(zeros)) if plan.macs < 1e9 else model.outputs  # those would take minutes
        assert count_parameters(model) == plan.parameters
        assert plan.classes or [tuple(one.shape[1:]) for one in outputs] == [
            plan.shapes[n] for n in plan.candidate.ends
        ]


def test_the_conv_lstm_follows_its_equations():
    layer, x, memory = ConvLstm(3, True, 2), RNG.normal(size=(2, 4, 5, 8)), RNG.normal(size=(2, 4, 5, 16))
    layer.build([x.shape, memory.shape])
    layer.set_weights(weights := [RNG.normal(size=one.shape) for one in layer.weights])
    kernel, (bias, scale, offset) = np.concatenate(weights[:2], axis=2), weights[2:]
    hidden, cell = np.split(memory[-1], 2, axis=-1)
    for frame in x:
        padded = np.pad(np.dstack([frame, hidden]), [(1, 1), (1, 1), (0, 0)])
        gates = np.dstack([correlate(padded, kernel[..., at], "valid") for at in range(32)]) + bias
        gates = np.dstack([(group - group.mean()) / group.std() for group in np.dsplit(gates, 2)]) * scale + offset
        admit, keep, show, new = np.dsplit(gates, 4)
        cell = expit(keep) * cell + expit(admit) * np.tanh(new)
        hidden = expit(show) * np.tanh(cell)
    given = [keras.ops.convert_to_tensor(one, "float32") for one in (x, memory)]
    assert np.allclose(keras.ops.convert_to_numpy(layer(given))[-1], np.dstack([hidden, cell]), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("sane-gan", "generator(projection + relu, convtrans(32) + relu), discriminator(conv)", "(32)", "(48)"),
        ("sane-gan", "generator(projection + relu), discriminator(conv(8) + relu)", "conv(8)", "conv(24)"),
        ("sane-frames", "encoder(conv + relu, convlstm(3) + group_norm)", "(3)", "(5)"),
    ],
)  # fmt: skip
def test_a_grown_cell_keeps_the_function(name, text, old, new):
    lab = Lab(name, (12, 12, 1))
    bodies = [lab.space.read(f"body(image, 'none', {one})") for one in (text, text.replace(old, new))]
    parent, child = (BUILDER.trainable_part(lab.plan(body)) for body in bodies)
    origins = labelled_origins(*(grow(body, lab.space, lab.planner, True).labels for body in bodies))
    inputs = [RNG.normal(size=(10, *one.shape[1:])).astype(np.float32) for one in parent.model.inputs]
    assert inherit(child, parent, origins, lambda: inputs, RNG) > 0.95
    for before, after in zip(*(keras.tree.flatten(one.model(inputs)) for one in (parent, child)), strict=True):
        assert np.allclose(*map(keras.ops.convert_to_numpy, (before, after)), atol=1e-4)


@pytest.mark.parametrize(
    ("task", "name", "data", "samples"),
    [(GENERATION, "sane-gan", handwriting(800), 6000), (FRAME_PREDICTION, "sane-frames", drifting(100), 800)],
    ids=["generation", "frames"],
)
def test_it_learns_on_two_cores_and_ships_what_it_scored(tmp_path, task, name, data, samples):
    bench, error = Bench(tmp_path, data, task=task), task.errors[0]
    lab = Lab(name, bench.data.format.shape)
    lab.planner.frames = bench.data.frames
    plan = lab.plan(lab.space.minimal())
    untrained, trained = (bench.train(plan, count, cores=2).validation for count in (1, samples))
    scores, model = bench.ship(plan)
    assert trained[error] < 0.5 * untrained[error] and {
        name: scores["validation"][name] for name in trained
    } == pytest.approx(trained, rel=1e-3)
    options = {"scores": ("frechet",)} if task is GENERATION else {}
    assert model.evaluate(data, **options)[error] < 0.6 * untrained[error]


def test_a_long_gan_training_keeps_its_last_checkpoint_before_a_collapse(tmp_path, monkeypatch):
    bench, seen, validate = Bench(tmp_path, handwriting(100, 16), task=GENERATION), [], trainer.Trainer.validate
    script = iter([30, 10, 20, 11, *[50] * 30])
    monkeypatch.setattr(trainer, "ERRATIC_SAMPLES", 1000)
    monkeypatch.setattr(
        trainer.Trainer, "validate", lambda self: seen.append(validate(self)) or {"frechet": next(script)}
    )
    lab = Lab("sane-gan", bench.data.format.shape)
    bench.train(lab.plan(lab.space.minimal()), 1280)
    assert len(seen) >= 20 and seen[-1] == seen[3] != seen[-2]


def prepared(source, folder, **settings):
    options = FRAME_PREDICTION, DataSettings(**{"frames": 3, **settings}), 0
    return prepare(read(source, *options), *options, folder)


def test_sequences_are_the_same_from_either_layout_and_from_folders(tmp_path):
    clips = sequences.moving_digits(readers.read("digits"), 6, 32, {}, 0)["train"].images[:144]
    clips = clips.reshape(12, 12, 32, 32)
    np.save(tmp_path / "time-first.npy", clips.swapaxes(0, 1))
    for number, clip in enumerate(clips):
        (tmp_path / f"clips/{number:02}").mkdir(parents=True)
        for at, frame in enumerate(clip):
            Image.fromarray(frame).save(tmp_path / f"clips/{number:02}/f{at}.png")
    sources = [clips, tmp_path / "time-first.npy", tmp_path / "clips"]
    first, *others = (prepared(one, tmp_path / str(at)).images("test", 0, 99) for at, one in enumerate(sources))
    assert first.shape == (6, 6, 32, 32, 1) and all(np.array_equal(first, other) for other in others)


def test_a_long_sequence_stays_on_one_side_of_each_cut(tmp_path):
    clips = np.broadcast_to(np.arange(10, dtype=np.uint8)[:, None, None, None], (10, 15, 8, 8))
    data = prepared(clips, tmp_path)
    seen = [set(data.images(split, 0, 99).ravel()) for split in data.sizes]
    assert sum(data.sizes.values()) == 40 and sum(map(len, seen)) == 10


def test_moving_digits_move_and_never_cross_splits(tmp_path):
    squares = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None], (256, 8, 8))
    data = prepared(squares, tmp_path, moving_digits=True, max_side=32, frames=10)
    clips = {split: data.images(split, 0, 999) for split in data.sizes}
    seen = [set(own.ravel()) - {0} for own in clips.values()]
    assert sum(map(len, seen)) == len(set.union(*seen)) > 150
    assert clips["test"].shape[1:] == (20, 32, 32, 1) and (np.diff(clips["test"], axis=1).any(axis=(1, 2, 3, 4))).all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [(drifting(9, 4), "has 4 frames, and 6 are needed"), (drifting(1), "too few"), (np.zeros((9, 8, 8)), "shape")],
)
def test_wrong_sequences_are_named(tmp_path, source, cause):
    with pytest.raises(gpnas.UserError, match=cause):
        prepared(source, tmp_path)
