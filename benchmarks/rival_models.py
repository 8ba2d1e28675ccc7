"""One rival on one set of splits, within a time that includes its imports. rivals.py starts it.

python benchmarks/rival_models.py RIVAL SPLITS.npz SECONDS RESULT.json
"""

import json
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

BEGAN = monotonic()

import numpy as np  # noqa: E402

from gpnas.data.pipeline import at_resolution  # noqa: E402
from gpnas.training.environment import start_keras  # noqa: E402

BATCH, CNN_SIDE, BACKBONE_SIDE = 128, 48, 128


def hand_made(data: dict, deadline: float) -> tuple[np.ndarray, int]:
    """Five convolutions, two of them residual. AdamW on a triangle that is fitted to the clock; flips and shifts."""
    import keras
    from keras import layers

    side = min(CNN_SIDE, max(data["x_train"].shape[1:3]))
    x, test, y = at_resolution(data["x_train"], side), at_resolution(data["x_test"], side), data["y_train"]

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
    rng, targets, began = np.random.default_rng(0), np.eye(y.max() + 1, dtype=np.float32)[y], monotonic()
    padded = np.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)], "edge")
    while (progress := (monotonic() - began) / (deadline - 4 - began)) < 1:
        model.optimizer.learning_rate = 8e-3 * min(progress / 0.2 + 0.01, (1 - progress) / 0.8)
        rows, (down, across) = rng.integers(len(x), size=BATCH), rng.integers(5, size=2)
        batch = padded[rows, down : down + x.shape[1], across : across + x.shape[2]]
        batch[::2] = batch[::2, :, ::-1]
        model.train_on_batch(batch, targets[rows])
    return model.predict(test, BATCH, verbose=0).argmax(axis=1), _size(model)


def frozen(name: str, data: dict, deadline: float) -> tuple[np.ndarray, int]:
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
    tensor = image = keras.Input(data["x_train"].shape[1:])
    for stage in range(source.stages):
        genes = (("stage", stage), ("trainable", False), *[("resolution", BACKBONE_SIDE)] * (not stage))
        tensor = builder.single(name, genes, [tensor.shape[1:]])([tensor])
    forward = Forward(model := keras.Model(image, keras.layers.GlobalAveragePooling2D()(tensor)), 32)
    test, parts = forward([data["x_test"]]), []
    stop = deadline - 0.15 * (deadline - monotonic())
    for start in range(0, len(data["x_train"]), 256):
        parts.append(forward([data["x_train"][start : start + 256]]))
        if monotonic() > stop:
            break
    scaler, head = StandardScaler(), LogisticRegression(C=0.01, max_iter=15, warm_start=True)
    features = scaler.fit_transform(np.concatenate(parts))
    while head.fit(features, data["y_train"][: len(features)]).n_iter_[0] == 15 and monotonic() < deadline - 2:
        pass
    return head.predict(scaler.transform(test)), _size(model) + head.coef_.size


def autokeras(data: dict, deadline: float) -> tuple[np.ndarray, int]:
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
        search = autokeras.ImageClassifier(directory=folder, seed=0)
        search.fit(
            data["x_train"],
            data["y_train"],
            validation_data=(data["x_val"], data["y_val"]),
            callbacks=[Clock()],
            verbose=0,
        )
    best["model"].set_weights(best["weights"])
    scores = best["model"].predict(data["x_test"], verbose=0)
    return scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > 0.5, _size(best["model"])


def _size(model) -> int:
    from gpnas.training.builder import count_parameters

    return count_parameters(model)


RIVALS = {
    "autokeras": autokeras,
    "hand-made": hand_made,
    "frozen-mobilenet": partial(frozen, "mobilenet_v3"),
    "frozen-efficientnet": partial(frozen, "efficientnet_b0"),
}

if __name__ == "__main__":
    rival, splits, seconds, result = sys.argv[1:]
    start_keras()
    with np.load(splits) as archive:
        arrays = dict(archive)
    truth = arrays.pop("y_test")
    answers, parameters = RIVALS[rival](arrays, BEGAN + float(seconds))
    best = {"parameters": int(parameters), "test": {"accuracy": float(np.mean(answers == truth))}}
    Path(result).write_text(json.dumps({"best": best, "front": [best], "wall": monotonic() - BEGAN}))
