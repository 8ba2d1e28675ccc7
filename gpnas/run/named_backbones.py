"""The backbones that a config names by their source: `timm/NAME`, or the path of a `.keras` file."""

import json
import re
from hashlib import file_digest
from importlib import import_module
from pathlib import Path

from gpnas.data.pretrained import CONFIG, KERAS, Published, fetch, shapes_in
from gpnas.errors import UserError
from gpnas.registry import Catalogue, Primitive, backbone
from gpnas.training.environment import start_keras
from gpnas.types import Pretrained

TIMM = "timm/"


def is_source(name: str) -> bool:
    return name.startswith(TIMM) or name.endswith(KERAS)


def tree_name(source: str) -> str:
    """What trees call it. Any other name stays as it is."""
    if not is_source(source):
        return source
    return re.sub(r"\W", "_", f"keras_{Path(source).stem}" if source.endswith(KERAS) else source, flags=re.ASCII)


def named_backbones(names: list[str], catalogue: Catalogue, folder: Path | None, progress: bool) -> Catalogue:
    found: Catalogue = {}
    for source in dict.fromkeys(filter(is_source, names)):
        if (name := tree_name(source)) in found or name in catalogue:
            raise UserError(f"backbones: trees would call {source} {name!r}, which is taken: rename one")
        try:
            found[name] = _from_keras(source) if source.endswith(KERAS) else from_timm(source, folder, progress)
        except UserError as error:
            raise UserError(f"backbone {source}: {error}") from error
    return found


def fingerprint(weights: Path) -> str:
    with weights.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:16]


def from_timm(source: str, folder: Path | None = None, progress: bool = False) -> Primitive:
    families = import_module("gpnas.primitives._backbone_timm")
    architecture, _, tag = source.removeprefix(TIMM).partition(".")
    families.reader_for(architecture)  # before any download
    if not tag:
        raise UserError("give the whole name of the repository, with the weights' tag, as in timm/resnet50.a1_in1k")
    config, weights = fetch(Published(source, name=CONFIG), folder), fetch(Published(source), folder, progress)
    try:
        published = json.loads(config.read_bytes())
        model, own = families.Timm(published["architecture"], shapes_in(weights)), published["pretrained_cfg"]
        model.shape((224, 224, 3), 0, False)
        mean, std, licence = _colours(own["mean"]), _colours(own["std"]), str(own.get("license", ""))
        pretrained = Pretrained(source, len(model.stages), mean=mean, std=std, licence=licence)
    except (ValueError, TypeError, LookupError) as error:
        raise UserError(f"{config} and {weights} are not timm's files of such a model: {error!r}") from error
    return backbone(tree_name(source), model.build, pretrained, shape=model.shape)


def _colours(values: list[float]) -> tuple[float, float, float]:
    red, green, blue = map(float, values)
    return red, green, blue


def _from_keras(path: str) -> Primitive:
    start_keras()
    from gpnas.training.saved_backbone import build_stage, describe

    return backbone(tree_name(path), build_stage, describe(Path(path)))
