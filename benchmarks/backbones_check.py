"""Compare every stage of every backbone with timm's, on photographs.

    python benchmarks/backbones_check.py TIMM_PYTHON [NAME...]

TIMM_PYTHON is an interpreter that has timm; it needs neither gpnas nor Keras. Exits with 1 on a disagreement.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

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


def feature_maps(name: str, path: Path, images: np.ndarray, trainable: bool) -> list[np.ndarray]:
    import keras

    from gpnas.data.pretrained import open_weights
    from gpnas.registry import built_in

    backbone, weights = built_in()[name], open_weights(path)
    tensors = [keras.Input(images.shape[1:])]
    for stage in range(backbone.pretrained.stages):
        tensors.append(backbone.function(tensors[-1], stage, weights, trainable))
    scaled = (images - np.float32(backbone.pretrained.mean)) / np.float32(backbone.pretrained.std)
    return keras.Model(tensors[0], tensors[1:]).predict_on_batch(scaled)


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
            for form in ("frozen", "trainable"):
                found = feature_maps(name, paths[name], images, form == "trainable")
                gaps = [
                    np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
                    for ours, theirs in zip(found, expected, strict=True)
                ]
                agreed &= all(gap <= TOLERANCE for gap in gaps)
                size = "x".join(map(str, SIZES[index]))
                print(f"{name:16} {size:8} {form:10}", *(f"{gap:.1e}" for gap in gaps), flush=True)
    return agreed


def main() -> None:
    if sys.argv[1:2] == ["--references"]:
        return write_references(Path(sys.argv[2]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timm_python")
    parser.add_argument("names", nargs="*", default=list(STAGE_ENDS))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(STAGE_ENDS):
        parser.error(f"unknown backbones {sorted(unknown)}: choose from {', '.join(STAGE_ENDS)}")
    with tempfile.TemporaryDirectory() as folder:
        if not compare(arguments.timm_python, arguments.names, Path(folder)):
            sys.exit(f"some stages differ from timm's by more than {TOLERANCE:g}")


if __name__ == "__main__":
    main()
