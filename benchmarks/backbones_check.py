"""Compare every stage of every backbone with timm's, on photographs.

    python benchmarks/backbones_check.py TIMM_PYTHON [--only NAME...]
    python benchmarks/backbones_check.py --speed [--only NAME...]

TIMM_PYTHON is an interpreter that has timm; it needs neither gpnas nor Keras. Exits with 1 on a disagreement.
--speed times the frozen backbones instead, in processor time on one TensorFlow thread.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

TOLERANCE = 1e-3
SIZES = ((224, 224), (131, 98))

# The timm module that ends each stage.
STAGE_ENDS = {
    "mobilenet_v3": ["blocks.0", "blocks.1", "blocks.2", "blocks.3", "blocks.4", "blocks.5"],
    "mobilenet_v2": ["blocks.1", "blocks.2", "blocks.3", "blocks.4", "blocks.5", "bn2"],
    "resnet18": ["maxpool", "layer1", "layer2", "layer3", "layer4.0", "layer4.1"],
    "efficientnet_b0": ["blocks.1", "blocks.2", "blocks.3", "blocks.4", "blocks.5", "bn2"],
    "vgg16": ["features.4", "features.9", "features.16", "features.23", "features.30"],
    "inception_v3": ["Conv2d_4a_3x3", "Mixed_5d", "Mixed_6c", "Mixed_6e", "Mixed_7b", "Mixed_7c"],
}


def photographs(height: int, width: int) -> np.ndarray:
    from skimage import data, transform
    from sklearn.datasets import load_sample_images

    originals = [data.astronaut(), data.chelsea(), data.coffee(), *load_sample_images().images]
    return np.stack([transform.resize(image, (height, width)) for image in originals]).astype(np.float32)


def write_references(folder: Path) -> None:
    """Runs in timm's interpreter, and scales the input as timm says to."""
    import timm
    import torch
    from safetensors.torch import load_file

    for name, (source, path) in json.loads((folder / "models.json").read_text()).items():
        model = timm.create_model(source.removeprefix("timm/")).eval()
        model.load_state_dict(load_file(path))
        mean, std = (np.float32(model.pretrained_cfg[key]) for key in ("mean", "std"))
        maps: list[np.ndarray] = []
        for end in STAGE_ENDS[name]:
            model.get_submodule(end).register_forward_hook(
                lambda module, inputs, output, maps=maps: maps.append(output.permute(0, 2, 3, 1).numpy().copy())
            )
        for index in range(len(SIZES)):
            images = (np.load(folder / f"images{index}.npy") - mean) / std
            with torch.no_grad():
                model.forward_features(torch.from_numpy(images).permute(0, 3, 1, 2))
            np.savez(folder / f"{name}{index}.npz", *maps)
            maps.clear()


def build(name: str, shape: tuple[int, ...], trainable: bool) -> Any:
    """A model with one output for each stage."""
    import keras

    from gpnas.data.pretrained import locate, open_weights
    from gpnas.registry import built_in

    backbone = built_in()[name]
    weights = open_weights(locate(backbone.pretrained, None))
    tensors = [keras.Input(shape)]
    for stage in range(backbone.pretrained.stages):
        tensors.append(backbone.function(tensors[-1], stage, weights, trainable))
    return keras.Model(tensors[0], tensors[1:])


def compare(timm_python: str, names: list[str], folder: Path) -> bool:
    from gpnas.data.pretrained import locate
    from gpnas.registry import built_in

    sources = {name: built_in()[name].pretrained for name in names}
    paths = {name: locate(source, None) for name, source in sources.items()}
    (folder / "models.json").write_text(json.dumps({name: (sources[name].source, str(paths[name])) for name in names}))
    batches = [photographs(*size) for size in SIZES]
    for index, images in enumerate(batches):
        np.save(folder / f"images{index}.npy", images)
    subprocess.run([timm_python, __file__, "--references", str(folder)], check=True)

    agreed = True
    print(f"{'backbone':16} {'size':8} {'form':10} largest absolute difference after each stage")
    for name in names:
        for index, images in enumerate(batches):
            with np.load(folder / f"{name}{index}.npz") as file:
                expected = list(file.values())
            scaled = (images - np.float32(sources[name].mean)) / np.float32(sources[name].std)
            for form in ("frozen", "trainable"):
                found = build(name, images.shape[1:], form == "trainable").predict_on_batch(scaled)
                gaps = [
                    np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
                    for ours, theirs in zip(found, expected, strict=True)
                ]
                agreed &= all(gap <= TOLERANCE for gap in gaps)
                size = "x".join(map(str, SIZES[index]))
                print(f"{name:16} {size:8} {form:10}", *(f"{gap:.1e}" for gap in gaps), flush=True)
    return agreed


def time_frozen(names: list[str], size: int = 128, batch: int = 32, runs: int = 5) -> None:
    import keras
    import tensorflow as tf

    from gpnas.registry import built_in

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    images = tf.random.normal((batch, size, size, 3))
    print(f"{'backbone':16} {'images/s':>9} {'macs':>14} {'activations':>12}")
    for name in names:
        model = build(name, (size, size, 3), False)
        extract = partial(tf.function(keras.Model(model.input, model.outputs[-1])), images)
        extract()
        seconds = np.median(timeit.repeat(extract, timer=time.process_time, number=1, repeat=runs))
        shape, macs, activations = (size, size, 3), 0, 0
        for stage in range(len(model.outputs)):
            footprint = built_in()[name].shape(shape, stage, False)
            shape, macs, activations = footprint.shape, macs + footprint.macs, activations + footprint.activations
        print(f"{name:16} {batch / seconds:9.1f} {macs:14,} {activations:12,}", flush=True)


def main() -> None:
    if sys.argv[1:2] == ["--references"]:
        return write_references(Path(sys.argv[2]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("timm_python", nargs="?")
    task.add_argument("--speed", action="store_true")
    parser.add_argument("--only", nargs="+", choices=list(STAGE_ENDS), default=list(STAGE_ENDS), metavar="NAME")
    arguments = parser.parse_args()
    if arguments.speed:
        return time_frozen(arguments.only)
    with tempfile.TemporaryDirectory() as folder:
        if not compare(arguments.timm_python, arguments.only, Path(folder)):
            sys.exit(f"some stages differ from timm's by more than {TOLERANCE:g}")


if __name__ == "__main__":
    main()
