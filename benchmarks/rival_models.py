"""One rival on image files, within a time that includes its imports and its reading. rivals.py starts it.

    python benchmarks/rival_models.py RIVAL TASK.json SECONDS SEED ANSWERS.json

Each rival learns from `train`, labels by path, and returns a function that labels paths. That runs off the clock.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

BEGAN = monotonic()

import numpy as np  # noqa: E402

BATCH, CNN_SIDE, BACKBONE_SIDE = 128, 48, 128
Fitted = tuple[Callable, int]  # it labels images; and its parameters


def on_arrays(rival: Callable, train: dict[str, str], deadline: float, seed: int) -> Fitted:
    """For those that use Keras, and take all their images in memory."""
    import cv2

    from gpnas.training.environment import start_keras

    start_keras()
    import keras

    def read(paths: list[str]) -> np.ndarray:
        with ThreadPoolExecutor() as threads:
            images = np.stack(list(threads.map(lambda path: cv2.imread(path, cv2.IMREAD_ANYCOLOR), paths)))
        return images[..., None] if images.ndim == 3 else np.ascontiguousarray(images[..., ::-1])

    keras.utils.set_random_seed(seed)
    classes, y = np.unique(list(train.values()), return_inverse=True)
    predict, parameters = rival(read(list(train)), y, deadline, seed)
    return lambda paths: classes[predict(read(paths))], parameters


def hand_made(x: np.ndarray, y: np.ndarray, deadline: float, seed: int) -> Fitted:
    """Five convolutions, two of them residual. AdamW on a triangle that is fitted to the clock; flips and shifts."""
    import keras
    from keras import layers

    from gpnas.data.pipeline import at_resolution

    x = at_resolution(x, side := min(CNN_SIDE, max(x.shape[1:3])))

    def block(tensor, filters, pool):
        tensor = layers.Conv2D(filters, 3, padding="same", use_bias=False)(tensor)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(layers.MaxPool2D()(tensor) if pool else tensor))

    tensor = layers.Rescaling(1 / 255)(image := keras.Input(x.shape[1:]))
    for filters in (32, 64):
        tensor = block(tensor, filters, True)
        tensor = tensor + block(tensor, filters, False)
    model = keras.Model(image, layers.Dense(y.max() + 1)(layers.GlobalMaxPool2D()(block(tensor, 128, True))))
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    model.compile(keras.optimizers.AdamW(weight_decay=0.05), loss, jit_compile=False)
    rng, targets, began = np.random.default_rng(seed), np.eye(y.max() + 1, dtype=np.float32)[y], monotonic()
    padded = np.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)], "edge")
    while (progress := (monotonic() - began) / (deadline - began)) < 1:
        model.optimizer.learning_rate = 8e-3 * min(progress / 0.2 + 0.01, (1 - progress) / 0.8)
        rows, (down, across) = rng.integers(len(x), size=BATCH), rng.integers(5, size=2)
        batch = padded[rows, down : down + x.shape[1], across : across + x.shape[2]]
        batch[::2] = batch[::2, :, ::-1]
        model.train_on_batch(batch, targets[rows])
    return lambda test: model.predict(at_resolution(test, side), BATCH, verbose=0).argmax(axis=1), _size(model)


def frozen(name: str, x: np.ndarray, y: np.ndarray, deadline: float, seed: int) -> Fitted:
    """Logistic regression on a backbone's pooled features, for as many training images as the time allows."""
    import keras
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    from gpnas.data.pretrained import locate
    from gpnas.registry import built_in
    from gpnas.training.builder import Builder
    from gpnas.training.forward import Forward

    source = built_in()[name].pretrained
    builder = Builder(built_in(), {name: locate(source)})
    tensor = image = keras.Input(x.shape[1:])
    for stage in range(source.stages):
        genes = (("stage", stage), ("trainable", False), *[("resolution", BACKBONE_SIDE)] * (not stage))
        tensor = builder.single(name, genes, [tensor.shape[1:]])([tensor])
    forward = Forward(model := keras.Model(image, keras.layers.GlobalAveragePooling2D()(tensor)), 32)
    parts, stop = [], deadline - 0.15 * (deadline - monotonic())
    for start in range(0, len(x), 256):
        parts.append(forward([x[start : start + 256]]))
        if monotonic() > stop:
            break
    scaler, head = StandardScaler(), LogisticRegression(C=0.01, max_iter=15, warm_start=True)
    features = scaler.fit_transform(np.concatenate(parts))
    while head.fit(features, y[: len(features)]).n_iter_[0] == 15 and monotonic() < deadline - 2:
        pass
    return lambda test: head.predict(scaler.transform(forward([test]))), _size(model) + head.coef_.size


def autokeras(x: np.ndarray, y: np.ndarray, deadline: float, seed: int) -> Fitted:
    """It has no time limit of its own, so a callback stops it, and keeps its best epoch on validation."""
    import autokeras
    import keras

    best = {"accuracy": -1}

    class Clock(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training |= monotonic() > deadline - 5

        def on_epoch_end(self, epoch, logs=None):
            if logs["val_accuracy"] > best["accuracy"]:
                best.update(accuracy=logs["val_accuracy"], model=self.model, weights=self.model.get_weights())
            if monotonic() > deadline - 5:
                raise SystemExit  # its tuner would take an ordinary exception for a failed trial, and go on

    with tempfile.TemporaryDirectory() as folder, suppress(SystemExit):
        search = autokeras.ImageClassifier(directory=folder, seed=seed)
        search.fit(x, y, validation_split=0.15, callbacks=[Clock()], verbose=0)
    best["model"].set_weights(best["weights"])

    def predict(test: np.ndarray) -> np.ndarray:
        scores = best["model"].predict(test, verbose=0)
        return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0.5).astype(int)

    return predict, _size(best["model"])


def fastai(train: dict[str, str], deadline: float, seed: int) -> Fitted:
    """`fine_tune`'s two phases on ConvNeXt-atto at 128 pixels, with flips. The clock sets their lengths."""
    from fastai.vision import all as fv

    fv.set_seed(seed)
    loaders = fv.ImageDataLoaders.from_lists(
        ".", list(train), list(train.values()), valid_pct=0, item_tfms=fv.Resize(BACKBONE_SIDE, "squish"),
        batch_tfms=[fv.Flip()], num_workers=0,
    )  # fmt: skip
    learner = fv.vision_learner(loaders, "convnext_atto.d2_in1k")

    class Clock(fv.Callback):
        """The schedule then reads the share of the time, in place of that of the batches."""

        run_valid = False

        def __init__(self, end: float) -> None:
            self.began, self.end = monotonic(), end

        def before_batch(self) -> None:
            self.learn.pct_train = (monotonic() - self.began) / (self.end - self.began)
            if not 0 <= self.pct_train < 1:
                raise fv.CancelFitException

    with learner.no_bar(), learner.no_logging():
        learner.freeze()
        learner.fit_one_cycle(10**6, slice(3e-3), pct_start=0.99, cbs=Clock(monotonic() + (deadline - monotonic()) / 4))
        learner.unfreeze()
        learner.fit_one_cycle(10**6, slice(1.5e-5, 1.5e-3), pct_start=0.3, div=5, cbs=Clock(deadline))

    def predict(paths: list[str]) -> list[str]:
        return [loaders.vocab[at] for at in learner.get_preds(dl=loaders.test_dl(paths))[0].argmax(1).tolist()]

    return predict, sum(weight.numel() for weight in learner.model.parameters())


def autogluon(train: dict[str, str], deadline: float, seed: int) -> Fitted:
    """Its `medium_quality` preset. It keeps the time limit loosely."""
    import pandas
    from autogluon.multimodal import MultiModalPredictor

    predictor = MultiModalPredictor("label", presets="medium_quality", path=tempfile.mkdtemp(dir="."), verbosity=1)
    table = pandas.DataFrame({"image": list(train), "label": list(train.values())})
    predictor.fit(table, time_limit=max(1, int(deadline - monotonic())), seed=seed)
    return lambda paths: predictor.predict(pandas.DataFrame({"image": paths})), predictor.total_parameters


def _size(model) -> int:
    from gpnas.training.builder import count_parameters

    return count_parameters(model)


RIVALS = {
    "hand-made": partial(on_arrays, hand_made),
    "frozen-mobilenet": partial(on_arrays, partial(frozen, "mobilenet_v3")),
    "frozen-efficientnet": partial(on_arrays, partial(frozen, "efficientnet_b0")),
    "autokeras": partial(on_arrays, autokeras),
    "fastai": fastai,
    "autogluon": autogluon,
}

if __name__ == "__main__":
    rival, task, seconds, seed, answers = sys.argv[1:]
    given = json.loads(Path(task).read_text())
    predict, parameters = RIVALS[rival](given["train"], BEGAN + float(seconds), int(seed))
    facts = {"wall": round(monotonic() - BEGAN, 1), "parameters": int(parameters)}
    Path(answers).write_text(json.dumps({**facts, "labels": list(map(str, predict(given["test"])))}))
