"""Compare the members of each supported family with timm's, on made-up weights, so that nothing is downloaded.

    python benchmarks/timm_families.py TIMM_PYTHON [--most PARAMETERS] [--only ARCHITECTURE...] [--record FILE]

TIMM_PYTHON is an interpreter that has timm. Exits with 1 on a disagreement. --record writes the fixture that
tests/test_named_backbones.py reads.
"""

import argparse
import gzip
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from zlib import crc32

import numpy as np

TOLERANCE = 1e-3  # of the largest difference between two images' outputs, as biases may drown the rest
MODULES = ("resnet", "mobilenetv3", "efficientnet", "convnext", "vision_transformer")
LISTING = f"import timm; print(*sorted({{n.split('.')[0] for m in {MODULES} for n in timm.list_models('', m, True)}}))"


def made_up(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Nothing is zero or one, as in a fresh model, where it would hide a whole block."""
    values = np.random.default_rng(crc32(name.encode())).random(shape, np.float32) - np.float32(0.5)
    if name.endswith(("running_var", "weight", "gamma")) and len(shape) == 1:
        residual = re.match(r"(layer\d|blocks\.\d)\.[1-9]", name) and not name.endswith("running_var")
        return (values + 1) * np.float32(0.5 if residual else 1)  # or a deep model's rounding errors would explode
    if name.endswith(("conv_expand.bias", "se.fc2.bias")):  # half-shut gates would leave nothing of the image
        return values + 1.5
    return values * np.float32((20 / np.prod(shape[1:])) ** 0.5 if name.endswith("weight") else 0.5)


def images(patch: int = 1) -> np.ndarray:
    """One side is odd, unless a transformer needs whole patches."""
    return made_up("images", (2, 96, 75, 3))[:, : 96 // patch * patch, : 75 // patch * patch] * 4


def serve_references(folder: Path, most: int, names: list[str]) -> None:
    """Runs in timm's interpreter."""
    import timm
    import torch

    torch.set_num_threads(1)
    for name in names:
        with torch.device("meta"):
            model = timm.create_model(name, num_classes=0, **{"dynamic_img_size": True} if "vit" in name else {})
        if sum(map(torch.numel, model.parameters())) > most:
            continue
        shapes = {key: tuple(value.shape) for key, value in model.state_dict().items() if value.dim()}
        model.to_empty(device="cpu").eval()
        model.load_state_dict({key: torch.from_numpy(made_up(key, own)) for key, own in shapes.items()}, strict=False)
        x = torch.from_numpy(images(shapes.get("patch_embed.proj.weight", [1])[-1])).permute(0, 3, 1, 2)
        model.norm_pre = getattr(model, "norm_pre", None) if "vit" in name else torch.nn.Identity()  # the classifier's
        with torch.no_grad():
            y = model.forward_features(x)
        if y.dim() == 3:
            patches = y[:, model.num_prefix_tokens :]
            y = torch.cat([patches, y[:, :1].expand_as(patches)], 2)
        else:
            y = y.permute(0, 2, 3, 1)
        np.save(folder / name, y.numpy())
        print(json.dumps([name, shapes]), flush=True)


def difference(name: str, shapes: dict[str, tuple[int, ...]], expected: np.ndarray, trainable: bool) -> float:
    import keras
    from gpnas.primitives._backbone_timm import Timm

    model, weights = Timm(name, shapes), {key: made_up(key, shape) for key, shape in shapes.items()}
    x = first = keras.Input(images().shape[1:])
    for stage in range(len(model.stages)):
        x = model.build(x, stage, weights, trainable)
    found = keras.ops.convert_to_numpy(keras.Model(first, x)(images())).reshape(expected.shape)
    return float(np.abs(found - expected).max() / np.abs(expected[0] - expected[1]).max())


def main() -> None:
    if sys.argv[1] == "--references":
        return serve_references(Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
    from gpnas.primitives._backbone_timm import reader_for

    import gpnas

    def is_supported(name: str) -> bool:
        try:
            return bool(reader_for(name))
        except gpnas.UserError:
            return False

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timm_python")
    parser.add_argument("--most", type=int, default=10**8)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--record", type=Path)
    options = parser.parse_args()
    names = options.only or subprocess.check_output([options.timm_python, "-c", LISTING], text=True).split()
    names, gaps, record = list(filter(is_supported, names)), [], {}
    with tempfile.TemporaryDirectory() as folder:
        command = [options.timm_python, __file__, "--references", folder, str(options.most), *names]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as references:
            for name, listed in map(json.loads, references.stdout):
                shapes, expected = (
                    {key: tuple(own) for key, own in listed.items()},
                    np.load(Path(folder, f"{name}.npy")),
                )
                gaps.append(difference(name, shapes, expected, trainable=len(gaps) % 2 == 1))
                record[name] = {"shapes": shapes, "outputs": expected.ravel()[:: expected.size // 61].tolist()}
                print(f"{name:36} {gaps[-1]:.1e}", flush=True)
    print(f"{len(gaps)} of {len(names)} supported architectures compared; the largest difference is {max(gaps):.1e}")
    if options.record:
        options.record.write_bytes(gzip.compress(json.dumps(record).encode(), mtime=0))
    sys.exit(references.returncode or not all(gap <= TOLERANCE for gap in gaps))


if __name__ == "__main__":
    main()
