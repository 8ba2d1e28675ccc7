"""Backbones that a config names by their source: timm's families, and a user's Keras file."""

import gzip
import json
import pickle
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from gpnas.primitives._backbone_builder import Builder as StageBuilder
from gpnas.primitives._backbone_ops import Positions
from gpnas.primitives._backbone_timm import Timm
from gpnas.primitives._backbone_vit import Transformer
from keras import layers, ops
from safetensors.numpy import save_file
from support import FULL, ROOT, command, journal, shapes, write_folders

import gpnas
from gpnas.exporting import convert
from gpnas.registry import built_in
from gpnas.run.named_backbones import named_backbones
from gpnas.runtime.engines import FILES, open_engine
from gpnas.runtime.predictor import needs_plugins
from gpnas.spec.branches import POOLED
from gpnas.spec.candidate import IMAGE, Candidate, Layer, Recipe
from gpnas.training.builder import Builder, count_parameters

# Written by that script's --record, from timm.
RECORDED = json.loads(gzip.decompress(Path(__file__).with_name("timm_families.json.gz").read_bytes()))
QUICK = ("resnet10t", "mobilenetv4_conv_small_050", "convnextv2_atto", "vit_tiny_patch16_224")
SCRIPT = runpy.run_path(str(ROOT / "benchmarks/timm_families.py"))
SMALL = "timm/mobilenetv4_conv_small_050.made_up"


@pytest.fixture
def fake(fake):
    fake.probe = lambda self, op, params, shapes: self.context.backbones[op].shape(*shapes, **dict(params))
    return fake


def made_up(architecture):
    return {key: SCRIPT["made_up"](key, tuple(own)) for key, own in RECORDED[architecture]["shapes"].items()}


def publish(folder, source=SMALL, **changes):
    architecture = source.removeprefix("timm/").partition(".")[0]
    (folder / source).mkdir(parents=True, exist_ok=True)
    save_file(made_up(architecture), folder / source / "model.safetensors")
    config = {"architecture": architecture, "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.2] * 3, "license": "mit"}}
    (folder / source / "config.json").write_text(json.dumps(config | changes))
    return folder


def stages_of(path, side=32, trainable=False):
    """From pixels in 0..1, as a search feeds it."""
    (entry,) = named_backbones([str(path)], built_in(), None, False).values()
    builder, shape, models = Builder({entry.name: entry}, {entry.name: path}), (side, side, 3), []
    for stage in range(entry.pretrained.stages):
        params = ("stage", stage), ("trainable", trainable), *[("resolution", side)] * (not stage)
        models.append(builder.single(entry.name, params, [shape]))
        shape = models[-1].outputs[0].shape[1:]
    return models


def through(models, x):
    for model in models:
        x = model([x])
    return ops.convert_to_numpy(x)


def residual_network(side=32):
    x = image = keras.Input((side, side, 3))
    x = layers.Conv2D(4, 3, 2, padding="same")(layers.Rescaling(1 / 255)(x))
    x = x + layers.Conv2D(4, 3, padding="same")(layers.BatchNormalization(gamma_initializer="random_normal")(x))
    x = layers.Conv2D(6, 3, 2)(layers.ZeroPadding2D(1)(ops.relu(x)))
    gate = layers.Conv2D(6, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    return keras.Model(image, layers.Multiply()([x, gate]))


@pytest.mark.parametrize("name", RECORDED if FULL else QUICK)
def test_a_timm_family_gives_timms_output_and_keeps_its_rule(name):
    weights, trainable = made_up(name), len(name) % 2 == 0
    model = pickle.loads(pickle.dumps(Timm(name, {key: own.shape for key, own in weights.items()})))
    x = first = keras.Input(SCRIPT["images"]().shape[1:])
    parameters = 0
    for stage in range(len(model.stages)):
        rule, x = model.shape(x.shape[1:], stage, trainable), model.build(x, stage, weights, trainable)
        parameters += rule.parameters
        assert rule.shape == x.shape[1:]
    built = keras.Model(first, x)
    found, expected = ops.convert_to_numpy(built(SCRIPT["images"]())).ravel(), RECORDED[name]["outputs"]
    np.testing.assert_allclose(found[:: found.size // 61], expected, atol=1e-4 * np.abs(expected).max())
    assert count_parameters(built) == parameters


@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_a_transformer_converts(tmp_path, kind):
    weights = made_up("vit_small_patch14_reg4_dinov2")
    (stage,) = Transformer(14, 384, 1, 1536, Positions(1, 4), layer_scale=True).stages()
    model = keras.Model(image := keras.Input((28, 42, 3)), stage(StageBuilder(weights, False), image))
    getattr(convert, f"to_{kind}")(model, [], tmp_path, tmp_path / FILES[kind])
    images = np.random.default_rng(0).random((3, 28, 42, 3), np.float32)
    np.testing.assert_allclose(open_engine(tmp_path)([images]), model(images), atol=1e-3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("timm/swin_tiny_patch4_window7_224.ms_in1k", "ResNet.*MobileNet.*ConvNeXt.*DINOv2"),
        ("timm/resnetblur50.bt_in1k", "cannot build 'resnetblur50'"),
        ("timm/resnet50", "with the weights' tag"),
        ("timm/resnet50.absent", "does not hold timm/resnet50.absent"),
        ("absent.keras", "absent.keras: there is no such file"),
    ],
)
def test_an_unusable_source_is_named(search, tmp_path, source, message):
    with pytest.raises(gpnas.UserError, match=message):
        search(backbones=[source], weights=tmp_path, trials=2)


@pytest.mark.parametrize("changes", [{"architecture": "convnext_atto"}, {"pretrained_cfg": {"mean": [0.5]}}])
def test_a_config_that_does_not_fit_is_refused(search, tmp_path, changes):
    with pytest.raises(gpnas.UserError, match="are not timm's files"):
        search(backbones=[SMALL], weights=publish(tmp_path, **changes), trials=2)


def test_a_named_backbone_is_seeded_and_its_weights_may_not_change(search, folders, tmp_path):
    run = search(data=folders, backbones=[SMALL], weights=publish(tmp_path), exclude=[], trials=30).directory
    seeds = {
        one["scorer"] for one in journal(run) if one["origin"] == "seed" and "small_050_made_up" in one["expression"]
    }
    assert seeds == {"closed-form", "gradient"}
    assert gpnas.resume(run, trials=32, progress=False).trials == 32
    save_file({key: -own for key, own in made_up(QUICK[1]).items()}, tmp_path / SMALL / "model.safetensors")
    with pytest.raises(gpnas.UserError, match="weights of a backbone have changed"):
        gpnas.resume(run, trials=34, progress=False)


def test_a_tree_with_a_named_backbone_can_be_pickled(fake, tmp_path):
    with gpnas.toolbox(
        "gp", data=shapes(), backbones=[SMALL], weights=publish(tmp_path), out=tmp_path / "r"
    ) as toolbox:
        tree = toolbox.population(1)[0]
        assert "made_up" in str(tree) and pickle.loads(pickle.dumps(tree)).candidate() == tree.candidate()


@pytest.mark.parametrize("wrapping", ["plain", "sequential", "nested"])
def test_a_keras_file_is_cut_outside_its_branches_and_gives_its_own_maps(tmp_path, wrapping):
    base, head = residual_network(), [layers.GlobalAveragePooling2D(keepdims=True), layers.Conv2D(3, 1)]
    model = base if wrapping == "plain" else keras.Sequential([keras.Input((32, 32, 3)), base, *head])
    if wrapping == "nested":
        model = keras.Model(image := keras.Input((32, 32, 3)), model(image, training=False))
    model.save(path := tmp_path / "my model.keras")
    stages, images = stages_of(path), np.random.default_rng(0).random((2, 32, 32, 3), np.float32)
    assert [stage.outputs[0].shape[1:] for stage in stages] == [(16, 16, 4), (8, 8, 6)]
    np.testing.assert_allclose(through(stages, images), ops.convert_to_numpy(base(255 * images)), atol=1e-5)
    assert not stages[0].trainable_weights and stages_of(path, 48, True)[0].trainable_weights


def test_a_grey_keras_model_reads_0_to_1_and_has_a_least_size(tmp_path):
    model = keras.Sequential([keras.Input((64, 64, 1)), layers.Conv2D(2, 40), layers.Flatten(), layers.Dense(2)])
    model.save(path := tmp_path / "grey.keras")
    assert named_backbones([str(path)], {}, None, False)["keras_grey"].pretrained.min_size == 48
    grey = np.random.default_rng(0).random((2, 64, 64, 1), np.float32)
    expected = ops.convert_to_numpy(model.layers[0](grey))
    np.testing.assert_allclose(through(stages_of(path, 64), grey.repeat(3, axis=3)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "parts", "message"),
    [
        ((8, 8, 3), lambda: [layers.Lambda(lambda x: x), layers.Conv2D(2, 3)], "safe mode"),
        ((8, 8, 5), lambda: [layers.Conv2D(2, 3)], "grey or RGB"),
        ((8, 8, 3), lambda: [layers.Flatten(), layers.Dense(2)], "cannot be cut"),
        ((8, 8, 3), lambda: [layers.Conv2D(2, 2, 2), layers.Reshape((16, 2)), layers.Dense(2)], "cannot be cut"),
        ((8, 8, 3), lambda: [layers.Reshape((4, 4, 12)), layers.Conv2D(2, 3)], "Resizing"),
    ],
)
def test_a_keras_file_that_is_no_backbone_is_refused(tmp_path, shape, parts, message):
    keras.Sequential([keras.Input(shape), *parts()]).save(path := tmp_path / "model.keras")
    with pytest.raises(gpnas.UserError, match=message):
        stages_of(path)


def test_both_kinds_go_from_the_command_to_an_export_that_needs_neither_source(tmp_path):
    residual_network().save(own := tmp_path / "own.keras")
    source, data = "timm/convnextv2_atto.made_up", write_folders(tmp_path / "data", *shapes(60))
    tree = "learner(image, concatenate(keras_own(data, 2, 32, 1), timm_convnextv2_atto_made_up(data, 1, 32)))"
    flags = f"backbones=[own.keras, {source}]", f"weights={publish(tmp_path / 'hub', source)}", "evaluation.work=1"
    flags = [part for flag in (*flags, "data.test=0.2") for part in ("--set", flag)]
    done = command("train", tree, "--data", data, "--out", "run", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    own.unlink()
    (tmp_path / "hub").rename(tmp_path / "gone")
    done = command("export", tmp_path / "run", "--format", "onnx", "--out", tmp_path / "model")
    card = (tmp_path / "model/README.md").read_text() if not done.returncode else pytest.fail(done.stderr)
    assert "source: own.keras" in card and f"source: {source}\n    licence: mit" in card


@pytest.mark.parametrize("name", [POOLED, "ridge_head", "as_branch", "thumbnail_vector", "dinov2_small"])
def test_a_plug_in_keeps_a_name_that_gpnas_has_since_taken(search, tmp_path, name):
    plugin = tmp_path / "mine.py"
    plugin.write_text(
        f"import gpnas\n@gpnas.primitive\ndef {name}(image: gpnas.Image) -> gpnas.Vector: return image[0, 0]"
    )
    tree = f"learner(image, features({name}(image)))"
    run = search(plugins=[plugin], exclude=[], trials=12, gp={"seeds": [tree, "default"]}).directory
    assert min(journal(run), key=lambda one: one["number"])["parameters"] == 4 * 3


def test_a_model_of_format_1_takes_a_later_name_for_its_plug_ins():
    saved = {"candidate": Candidate((IMAGE,), (Layer(POOLED, (0,)),), Recipe()).to_json()}
    assert needs_plugins(saved, keras=True) and not needs_plugins({**saved, "own": []}, keras=True)
