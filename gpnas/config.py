"""From YAML files, `--set` and keywords to validated settings."""

import io
import os
from collections.abc import Callable, Mapping
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode

from gpnas.data.pretrained import KERAS
from gpnas.data.readers import NAMED_DATASETS
from gpnas.errors import UserError, suggest
from gpnas.methods import METHODS
from gpnas.run.directory import Result, RunDirectory
from gpnas.run.settings import Settings
from gpnas.tasks import TASKS
from gpnas.trees import seeds

Tree = dict[str, Any]
MAX_BYTES, MAX_VALUES = 1 << 20, 50_000


def bundled() -> list[str]:
    return sorted(path.name[:-5] for path in files("gpnas.configs").iterdir() if path.name.endswith(".yaml"))


def load(config: str | Path | None, overrides: Mapping[str, Any]) -> Settings:
    """`overrides` may have dotted keys. Paths are relative to the config in it, and to the current directory here."""
    tree = _read(config) if config else {}
    given: Tree = {}
    for key, value in overrides.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        given = _merged(given, _long_form(value))
    if given.keys() & {"time", "trials"}:  # a budget that is given replaces the config's, whichever its kind
        tree = {key: value for key, value in tree.items() if key not in ("time", "trials")}
    tree = _merged(tree, _anchored(given, Path.cwd()))
    task = TASKS.get(str(tree.get("task")))
    try:
        return Settings.model_validate(_merged(task.defaults if task else {}, tree))
    except ValidationError as error:
        raise UserError("; ".join(map(_explain, error.errors()))) from None


def is_from_a_run(config: str | Path) -> bool:
    """It lies in a run directory, or has every method's section, as only those that a run writes do."""
    run = RunDirectory(Path(config).parent)
    if Path(config).is_file() and any(path.exists() for path in (run.journal, run.decisions, run.result)):
        return True
    return {method.section for method in METHODS.values()} <= _read(config).keys()


def parse_assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UserError(f"--set takes dotted.key=value, not {text!r}")
    return key.strip(), _parse(value, f"the value of {key}")


def dump(settings: Settings) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = False, False  # type: ignore[assignment]
    yaml.dump(settings.model_dump(), text)
    return text.getvalue()


def _parse(text: str | bytes, name: str) -> Any:
    if len(text) > MAX_BYTES:
        raise UserError(f"{name} is over the limit for a config, {MAX_BYTES >> 20} MiB")
    try:
        # Aliases and merge keys can make a few lines stand for billions of values, so count before building any.
        nodes = [YAML(typ="safe", pure=True).compose(text)]
        for node in nodes:
            if isinstance(node, CollectionNode):
                nodes += chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
            if len(nodes) > MAX_VALUES:
                break
        else:
            return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise UserError(f"{name} is not valid YAML: {error}") from None
    raise UserError(f"{name} is over the limit for a config, {MAX_VALUES:,} values")


def _read(config: str | Path) -> Tree:
    path = Path(config)
    if not path.is_file():
        name = str(config).removeprefix("configs/").removesuffix(".yaml")
        if name not in bundled():
            hint = "; for data, use --data" if path.is_dir() else ""
            raise UserError(f"{config} is not a config file, nor one of {', '.join(bundled())}{hint}")
        path = Path(str(files("gpnas.configs") / f"{name}.yaml"))
    with path.open("rb") as file:
        tree = _parse(file.read(MAX_BYTES + 1), str(path)) or {}
    if not isinstance(tree, dict):
        raise UserError(f"{path} must map keys to values")
    return _anchored(_long_form(tree), path.absolute().parent)


def _long_form(tree: Tree) -> Tree:
    """`data: photos` is short for `data: {path: photos}`."""
    data = tree.get("data")
    data = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
    return {**tree, "data": {"path": data}} if isinstance(data, str | Path | list | tuple) else tree


def _merged(base: Tree, changes: Tree) -> Tree:
    both = {key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)}
    return {**base, **{key: _merged(base[key], value) if key in both else value for key, value in changes.items()}}


def _anchored(tree: Tree, folder: Path) -> Tree:
    """Make paths absolute, and read seed files in, so that a run's config.yaml holds wherever it is resumed."""

    def absolute(path: str) -> str:
        return os.path.abspath(folder / Path(path).expanduser())

    def read_in(source: str) -> str:
        return seeds.seed_text(absolute(source)) + "\n" if seeds.is_file(source) else source

    def expand(source: Any) -> list[Any]:
        """A run directory stands for the genomes of its front."""
        if isinstance(source, str | Path) and seeds.is_file(str(source)) and os.path.isdir(absolute(str(source))):
            return [member.expression for member in Result.read(absolute(str(source))).front]
        return [source]

    rules: dict[tuple[str, ...], Callable[[str], str]] = {
        ("data", "path"): lambda path: (
            path if path in NAMED_DATASETS and not (folder / path).exists() else absolute(path)
        ),
        ("weights",): absolute,
        ("backbones",): lambda name: absolute(name) if name.endswith(KERAS) else name,
        ("plugins",): lambda name: absolute(name) if name.endswith(".py") else name,
        ("gp", "seeds"): read_in,
        ("sane", "seeds"): read_in,
        ("eosa", "seeds"): read_in,
        ("morphism", "seeds"): read_in,
        ("out",): str,
    }

    def visit(value: Any, keys: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {key: visit(inner, (*keys, key)) for key, inner in value.items()}
        if isinstance(value, list | tuple) and keys in rules:
            items = [one for item in value for one in expand(item)] if keys[-1] == "seeds" else value
            return [visit(item, keys) for item in items]
        return rules[keys](str(value)) if keys in rules and isinstance(value, str | Path) else value

    return visit(tree, ())


def _explain(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] != "extra_forbidden":
        return f"{key} cannot be {error['input']!r}: {cause}" if key else cause
    section: Any = Settings
    for part in error["loc"][:-1]:
        section = getattr(getattr(section, "model_fields", {}).get(part), "annotation", None)
    return f"unknown setting {key!r}{suggest(str(error['loc'][-1]), getattr(section, 'model_fields', ()))}"
