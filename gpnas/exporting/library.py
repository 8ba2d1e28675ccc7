"""Copy the modules that an exported model imports, so that it runs the same code where gpnas is not installed."""

import ast
import shutil
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, resolve_name
from pathlib import Path

from gpnas.plugins import Source

ALWAYS = ("gpnas.errors", "gpnas.registry", "gpnas.types")  # what `import gpnas` gives a primitive
NETWORK_IMPORTS = {"keras", "onnxruntime", "ai_edge_litert"}  # the format decides which of these is needed
NUMPY_FOR_TENSORFLOW = ",<2.6  # TensorFlow 2.22.1 fails to import beside numpy 2.6."  # as in setup.cfg


def copy_library(modules: Iterable[str], plugins: Iterable[Source], folder: Path) -> set[str]:
    """Returns the other packages that they import, by import name."""
    plugins, copied, others = list(plugins), set[str](), set[str]()
    waiting = [*ALWAYS, *modules, *(name for one in plugins for name in _imports(one.text, one.package))]
    (folder / "gpnas/primitives").mkdir(parents=True)
    while waiting:
        if not (name := waiting.pop()).startswith("gpnas."):
            others.add(name.partition(".")[0])
        elif name not in copied and (source := _source(name)):
            copied.add(name)
            target = folder.joinpath(*name.split(".")).with_suffix(".py")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            waiting += _imports(source.read_text(encoding="utf-8"), name.rpartition(".")[0])
    for package in [path for path in folder.rglob("*") if path.is_dir()]:
        (package / "__init__.py").touch()
    shutil.copyfile(Path(__file__).parent.parent / "__init__.py", folder / "gpnas/__init__.py")
    return others - {"gpnas", *NETWORK_IMPORTS, *sys.stdlib_module_names, *(one.name for one in plugins)}


def requirements(imports: Iterable[str], packages: Iterable[str]) -> list[str]:
    """The versions that the export was checked with, or later ones."""
    owners = packages_distributions()
    names = {owners[name][0] for name in imports if name in owners} | set(packages)
    bounds = {"numpy": NUMPY_FOR_TENSORFLOW} if "tensorflow" in names else {}
    return [f"{name}>={version(name).partition('+')[0]}{bounds.get(name, '')}" for name in sorted(names, key=str.lower)]


def _source(name: str) -> Path | None:
    """None for a package, or for a name within a module."""
    try:
        spec = find_spec(name)
    except ModuleNotFoundError:
        return None
    return Path(spec.origin) if spec and spec.origin and not spec.submodule_search_locations else None


def _imports(text: str, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
