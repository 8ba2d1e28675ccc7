"""Finding a run's plug-ins: named in its config, installed, or declared in this process."""

import ast
import inspect
import re
import sys
import tokenize
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import invalidate_caches
from importlib.metadata import entry_points
from importlib.util import find_spec, resolve_name
from pathlib import Path

from gpnas import registry
from gpnas.errors import UserError
from gpnas.plugins.extract import extract
from gpnas.plugins.loader import PREFIX, Source, load, running, seen_declaring


def gather(named: Sequence[str]) -> tuple[Source, ...]:
    """The source of every plug-in, checked by loading it. `named` holds paths of .py files and module names."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    unfinished = {frame.f_globals.get("__name__", "") for frame in frames if frame.f_code.co_name == "<module>"}
    if any(name.startswith(PREFIX) for name in unfinished):
        raise UserError('it starts a run when it is imported: put that under `if __name__ == "__main__":`')
    invalidate_caches()
    live: dict[str, list[registry.Primitive]] = {}
    for (module, _), entry in sorted(registry.declared.items()):
        if not module.startswith(("gpnas.primitives.", PREFIX)) and not _deleted(entry):
            live.setdefault(module, []).append(entry)

    found: dict[str, Source] = {}
    for module, entries in live.items():
        namespace = inspect.unwrap(entries[0].function).__globals__
        file = Path(getattr(namespace.get("__spec__"), "origin", None) or "")
        if module != "__main__" and module not in unfinished and file.suffix == ".py" and file.is_file():
            found[module] = _read(module, file)
        else:  # running all of it again would start another search
            origin = str(Path(namespace["__file__"]).resolve()) if namespace.get("__file__") else "notebook"
            name = re.sub(r"[^\w.]", "_", module)
            found[name] = Source(name, extract(entries, namespace), origin, namespace.get("__package__") or "")
    for item in [*named, *sorted(point.module for point in entry_points(group="gpnas.plugins"))]:
        source = _named(item)
        if all(source.origin != other.origin for other in found.values()):
            while source.name in found:
                source = replace(source, name=f"{source.name}_")
            found[source.name] = source

    while True:
        sources = _with_helpers(found)
        catalogue = load(sources)
        more = {name for source in sources for name in _declaring_imports(source)} - {each.name for each in sources}
        if not more:
            break
        found |= {name: _named(name) for name in more}
    for module, entries in live.items():
        for entry in entries:
            stored = catalogue.get(entry.name)
            # One that an edit has removed from its file is simply gone.
            written = inspect.unwrap(entry.function).__code__.co_name
            defined = module not in found or re.search(rf"\bdef {written}\b", found[module].text)
            if defined and (stored is None or not stored.function.__module__.startswith(PREFIX)):
                raise UserError(
                    f"primitive {entry.name!r} cannot be stored: it is declared by a call or inside a function "
                    "(a closure); use the decorator on a top-level `def`"
                )
    return sources


def _deleted(entry: registry.Primitive) -> bool:
    """`del name` withdraws a primitive from a notebook."""
    function = inspect.unwrap(entry.function)
    top_level = function.__module__ == "__main__" and function.__code__.co_qualname == entry.name
    return top_level and entry.name not in function.__globals__


def _read(name: str, file: Path) -> Source:
    with running(str(file)), tokenize.open(file) as stream:
        text = stream.read()
        ast.parse(text, file.name)
    return Source(name, text, str(file.resolve()), name if file.stem == "__init__" else name.rpartition(".")[0])


def _named(item: str) -> Source:
    if not item.endswith(".py") and not re.search(r"[/\\]", item):
        with running(item):
            spec = find_spec(item)
            if spec is None or not (spec.origin or "").endswith(".py"):
                raise UserError("there is no Python module of that name (a file's name must end in .py)")
        return _read(item, Path(str(spec.origin)))
    file = Path(item).expanduser().resolve()
    if not file.is_file():
        raise UserError(f"plug-in {item}: no such file")
    parts = [] if file.stem == "__init__" else [file.stem]
    for folder in file.parents:
        if not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    name = ".".join(re.sub(r"\W", "_", part) for part in parts)
    # A plug-in called keras.py must still be able to import Keras.
    return _read(f"{name}_" if len(parts) == 1 and file.stem != "__init__" and _installed(name) else name, file)


def _location(name: str) -> Path | None:
    """Where a top-level module would be imported from."""
    with suppress(ImportError, ValueError):
        if (spec := find_spec(name)) and spec.origin:
            return Path(spec.origin)
    return None


def _installed(name: str) -> bool:
    file = _location(name) or Path()
    in_library = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return name in sys.stdlib_module_names or in_library or file.stem == "__init__"


def _imports(source: Source) -> Iterator[str]:
    """Every name that it may import as a module, at the top or in a function, but not under a `__main__` guard."""
    for statement in ast.parse(source.text).body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):  # loading reports it
                    yield (base := resolve_name("." * node.level + (node.module or ""), source.package))
                    yield from (f"{base}.{alias.name}" for alias in node.names)


def _with_helpers(plugins: dict[str, Source]) -> tuple[Source, ...]:
    """Add the user's loose .py files that the plug-ins import, which may be gone when the run is next opened."""
    found, waiting = dict(plugins), list(plugins.values())
    while waiting:
        source = waiting.pop()
        for name in _imports(source):
            if "." in name or name == "__main__" or _installed(name):
                continue
            beside = Path(source.origin).with_name(f"{name}.py")
            file = beside if beside.is_file() and source.name != "__main__" else _location(name)
            if file is None or file.suffix != ".py":
                continue
            if name not in found:
                found[name] = replace(_read(name, file), helper=True)
                waiting.append(found[name])
            elif found[name].origin != str(file.resolve()):
                raise UserError(f"plug-ins use two modules called {name!r}, {found[name].origin} and {file}")
    return tuple(found[name] for name in sorted(found))


def _declaring_imports(source: Source) -> Iterator[str]:
    """The installed modules that declare primitives on this one's behalf, as a package's submodules do."""
    imported = set(_imports(source))
    parents = tuple(f"{name}." for name in imported if not f"{source.package}.".startswith(f"{name}."))
    for name in seen_declaring & sys.modules.keys():
        if name != source.package and (name in imported or name.startswith((f"{source.name}.", *parents))):
            yield name
