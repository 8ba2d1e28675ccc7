"""The backbones against their shape rules, and against figures recorded from timm."""

import math
import os
import subprocess
import sys
from functools import cache
from importlib import import_module

import numpy as np
import pytest

import gpnas
from gpnas.data.pretrained import WeightsUnavailable, locate, open_weights
from gpnas.registry import declared_in

keras = pytest.importorskip("keras")
module = import_module("gpnas.primitives.backbones")
operations = import_module("gpnas.primitives._backbone_ops")
BACKBONES = {entry.name: entry for entry in declared_in([module])}

# One side even and one odd, so that strided layers meet both kinds of padding.
SHAPE = (80, 75, 3)
rows, columns, channels = np.indices(SHAPE)
PATTERN = (np.sin(rows * (channels + 1) / 7) + np.cos(columns / 5 + channels)).astype(np.float32)
# Two, because for a batch of one oneDNN can fall back on a convolution that is hundreds of times slower.
IMAGES = np.stack([PATTERN, -PATTERN])

# From timm: parameters up to `forward_features`, and the norm of each quarter of its output for PATTERN.
TIMM = {
    "mobilenet_v3": (927_008, [60.6774, 60.2512, 51.8806, 50.0419]),
    "mobilenet_v2": (2_223_872, [57.4666, 67.6878, 71.4251, 65.499]),
    "mobilenet_v3_large": (2_971_952, [36.967, 28.6316, 23.4761, 23.1943]),
    "dinov2_small": (
        None,
        [161.3147, 159.8799, 162.6218, 161.2145],
    ),  # its embedding of positions is resized, and its layer scales folded
    "resnet18": (11_176_512, [9.0159, 13.0036, 14.7134, 17.498]),
    "efficientnet_b0": (4_007_548, [27.6431, 24.586, 22.624, 24.5911]),
    "vgg16": (14_714_688, [20.0523, 17.1217, 19.6435, 16.1034]),
    "inception_v3": (21_785_568, [15.0828, 3.5005, 1.5286, 3.8849]),
}

every_backbone = pytest.mark.parametrize("name", BACKBONES)
both_forms = pytest.mark.parametrize("trainable", [False, True], ids=["frozen", "trainable"])


class Inventor(operations.Counter):
    """Makes up the arrays that each convolution asks for."""

    def __init__(self):
        super().__init__(trainable=True)
        self.weights, self.random = {}, np.random.default_rng(0)

    def conv(self, x, conv):
        filters = (conv.filters or x[2]) * conv.part[1]
        kernel = self.random.standard_normal((filters, x[2] if conv.filters else 1, *conv.kernel), np.float32)
        if conv.scale:
            self.weights[conv.scale] = self.random.uniform(0.5, 1.5, filters)
        self.weights[f"{conv.name}.weight"] = kernel / math.sqrt(kernel[0].size)
        for key in ("weight", "running_var") if conv.norm else ():
            self.weights[f"{conv.norm}.{key}"] = self.random.uniform(0.5, 1.5, filters)
        for key in ("bias", "running_mean") if conv.norm else ("bias",):
            self.weights[f"{conv.norm or conv.name}.{key}"] = self.random.normal(0, 0.2, filters)
        return super().conv(x, conv)

    def layer_norm(self, x, name, epsilon):
        self.weights |= {f"{name}.{key}": self.random.uniform(0.5, 1.5, x[2]) for key in ("weight", "bias")}
        return x

    def embed(self, x, positions):
        for name, count in {"pos_embed": 10, "cls_token": 1}.items():
            self.weights[name] = self.random.normal(size=(1, count, x[2]))
        return super().embed(x, positions)


def made_up_weights(name):
    inventor = Inventor()
    operations.chain(*getattr(module, name.upper()))(inventor, SHAPE)
    return inventor.weights


def build(name, weights, trainable, shape=SHAPE, cut=None):
    tensors = [keras.Input(shape)]
    for stage in range(cut or BACKBONES[name].pretrained.stages):
        tensors.append(BACKBONES[name].function(tensors[-1], stage, weights, trainable))
    return keras.Model(tensors[0], tensors[1:])


@cache
def made_up_model(name, trainable):
    return build(name, made_up_weights(name), trainable)


@pytest.fixture(scope="module", autouse=True)
def release_models():
    yield
    made_up_model.cache_clear()


def footprints(name, shape, trainable):
    found = []
    for stage in range(BACKBONES[name].pretrained.stages):
        found.append(BACKBONES[name].shape(found[-1].shape if found else shape, stage, trainable))
    return found


def last_map(model):
    return keras.ops.convert_to_numpy(keras.ops.cast(keras.tree.flatten(model(IMAGES))[-1], "float32"))


def size(variables):
    return sum(math.prod(variable.shape) for variable in variables)


@every_backbone
@both_forms
def test_rule_describes_the_built_model(name, trainable):
    model, expected = made_up_model(name, trainable), footprints(name, SHAPE, trainable)
    assert [tuple(output.shape[1:]) for output in model.outputs] == [footprint.shape for footprint in expected]
    learnt = [variable for variable in model.weights if not variable.name.startswith("moving_")]
    assert size(learnt) == sum(footprint.parameters for footprint in expected)
    assert size(model.trainable_weights) == (size(learnt) if trainable else 0)
    convs = [layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D | keras.layers.DepthwiseConv2D)]
    macs = sum(math.prod(layer.kernel.shape) * math.prod(layer.output.shape[1:3]) for layer in convs)
    attention = 0.02 * macs * (name == "dinov2_small")
    assert macs + attention / 2 <= sum(footprint.macs for footprint in expected) <= macs + attention


@pytest.mark.parametrize("name", [name for name in BACKBONES if TIMM[name][0]])
def test_parameters_are_timms(name):
    assert sum(footprint.parameters for footprint in footprints(name, SHAPE, True)) == TIMM[name][0]


@pytest.mark.parametrize("name", [name for name in BACKBONES if name != "dinov2_small"])  # it has no BatchNorm
def test_folded_equals_unfolded(name):
    frozen, trainable = (last_map(made_up_model(name, trainable)) for trainable in (False, True))
    assert frozen.std() > 0.01
    np.testing.assert_allclose(frozen, trainable, atol=1e-4 * np.abs(trainable).max())


@every_backbone
@both_forms
def test_survives_saving(name, trainable, tmp_path):
    # Three stages hold every kind of layer that a backbone uses.
    whole = made_up_model(name, trainable)
    model = keras.Model(whole.input, whole.outputs[2])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    np.testing.assert_array_equal(last_map(loaded), last_map(model))
    assert size(loaded.trainable_weights) == size(model.trainable_weights)


@every_backbone
def test_real_weights_give_timms_output(name):
    pretrained = BACKBONES[name].pretrained
    if name in ("vgg16", "inception_v3") and os.environ.get("GPNAS_FULL_TESTS") != "1":
        pytest.skip(f"{name} is a large download: set GPNAS_FULL_TESTS=1")
    try:
        weights = open_weights(locate(pretrained, None))
    except WeightsUnavailable as error:
        pytest.skip(f"{name}: {error}")
    output = last_map(build(name, weights, trainable=False))[0]
    np.testing.assert_allclose(np.linalg.norm(output.reshape(4, -1), axis=1), TIMM[name][1], rtol=1e-4)


@every_backbone
def test_takes_its_minimum_size(name):
    side = BACKBONES[name].pretrained.min_size
    assert min(footprints(name, (side, side, 3), False)[-1].shape) >= 1


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [("vgg16", (64, 31, 3), "too small"), ("inception_v3", (74, 99, 3), "too small"), ("resnet18", (64, 64, 1), "RGB")],
)
def test_rule_refuses_an_unfit_input(name, shape, message):
    with pytest.raises(ValueError, match=message):
        footprints(name, shape, False)


@both_forms
@pytest.mark.parametrize("key", ["conv_stem.weight", "bn1.running_var", "blocks.0.0.se.conv_reduce.bias"])
def test_a_missing_or_misshapen_array_is_an_error(key, trainable):
    weights = made_up_weights("mobilenet_v3")
    with pytest.raises(gpnas.UserError, match=f"{key}' has shape"):
        build("mobilenet_v3", {**weights, key: weights[key][:1]}, trainable, cut=1)
    del weights[key]
    with pytest.raises(gpnas.UserError, match=f"no array '{key}"):
        build("mobilenet_v3", weights, trainable, cut=1)


def test_appears_twice_and_fine_tunes_only_what_is_trainable():
    weights, function = made_up_weights("mobilenet_v3"), module.mobilenet_v3
    images = keras.Input((16, 16, 3))
    branches = [function(images, 0, weights, False), function(images, 0, weights, False)]
    model = keras.Model(images, function(keras.layers.Add()(branches), 1, weights, True))
    model.compile("sgd", "mse", run_eagerly=True)
    before = model.get_weights()
    model.train_on_batch(IMAGES[:, :16, :16], np.ones((2, 2, 2, 24)))
    for variable, old in zip(model.weights, before, strict=True):
        if variable.name == "kernel":
            assert np.array_equal(keras.ops.convert_to_numpy(variable), old) != variable.trainable


@both_forms
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy, trainable):
    weights, previous = made_up_weights("mobilenet_v3"), keras.config.dtype_policy()
    exact = last_map(build("mobilenet_v3", weights, trainable, cut=3))
    keras.config.set_dtype_policy(policy)
    try:
        model = build("mobilenet_v3", weights, trainable, cut=3)
    finally:
        keras.config.set_dtype_policy(previous)
    assert model.outputs[-1].dtype == policy.removeprefix("mixed_")
    np.testing.assert_allclose(last_map(model), exact, atol=0.05 * np.abs(exact).max())


def test_rules_need_neither_keras_nor_weights():
    script = (
        "import sys, gpnas.data.pretrained, gpnas.primitives.backbones as module, gpnas.registry as registry\n"
        "for entry in registry.declared_in([module]): entry.shape((96, 96, 3), 0, False)\n"
        "assert not {'keras', 'huggingface_hub', 'safetensors'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
