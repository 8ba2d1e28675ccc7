"""Running stored source as private modules, which leave the user's own imports as they are."""

import builtins
import copyreg
import linecache
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from hashlib import sha256
from importlib.util import resolve_name
from threading import RLock
from types import ModuleType
from typing import Any

from gpnas import registry
from gpnas.errors import UserError

PREFIX = "gpnas_plugin_"
_lock = RLock()
_homes: dict[int, tuple[Source, ...]] = {}  # by a primitive's `id`, the sources that declare it

# Installed modules that declared something when a plug-in imported them. Python will not run them a second time.
seen_declaring: set[str] = set()


@dataclass(frozen=True)
class Source:
    """The text of one module."""

    name: str  # what other modules import it as; `__main__` for what was taken from a script or notebook
    text: str
    origin: str  # where it came from; never read again
    package: str = ""  # what its relative imports start from
    helper: bool = False  # run only when another module imports it

    @property
    def module(self) -> str:
        return PREFIX + self.name.replace(".", "__")


@contextmanager
def running(plugin: str) -> Iterator[None]:
    """Run a plug-in's code: name it in any failure, and keep what it declares from later runs."""
    with _lock:
        registry.built_in()
        before = dict(registry.declared)
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            hint = " (it must be installed here)" if isinstance(error, ModuleNotFoundError) else ""
            raise UserError(f"plug-in {plugin}: {cause}{hint}") from error
        finally:
            seen_declaring.update(name for name, _ in registry.declared.keys() - before if not name.startswith(PREFIX))
            registry.declared.clear()
            registry.declared.update(before)


class _Bundle:
    """The modules of one run. When they import one another they get the stored text."""

    def __init__(self, sources: tuple[Source, ...]) -> None:
        self.sources = {source.name: source for source in sources}
        self.modules: dict[str, ModuleType] = {}
        self.declared: dict[str, list[registry.Primitive]] = {}
        for source in sources:
            if not source.helper:
                self.run(source)
        taken = {entry.name for entries in self.declared.values() for entry in entries}.intersection(
            registry.LATER_NAMES
        )
        taken.update(() if taken.isdisjoint(registry.CLOSED_FORM_NAMES) else registry.CLOSED_FORM_NAMES)
        self.catalogue = {name: entry for name, entry in registry.built_in().items() if name not in taken}
        owners = dict.fromkeys(self.catalogue, "gpnas itself (it is built in)")
        for name, entries in sorted(self.declared.items()):
            for entry in entries:
                owner = f"plug-in {self.sources[name].origin}"
                if entry.name in owners:
                    raise UserError(f"{entry.name!r} is declared by both {owners[entry.name]} and {owner}: rename one")
                self.catalogue[entry.name], owners[entry.name] = entry, owner
        _check_layer_names(self.classes())
        _homes.update({id(entry): sources for entries in self.declared.values() for entry in entries})

    def run(self, source: Source) -> ModuleType:
        with running(source.origin):
            if source.name in self.modules:
                return self.modules[source.name]
            # The tag keeps tracebacks off the file on disk, while `Path(__file__).parent` is still its folder.
            file = f"{source.origin} (stored {sha256(source.text.encode()).hexdigest()[:8]})"
            linecache.cache[file] = (len(source.text), None, [f"{line}\n" for line in source.text.split("\n")], file)
            module = self.modules[source.name] = sys.modules[source.module] = ModuleType(source.module)
            hooks = {**vars(builtins), "__import__": self._import}
            vars(module).update(__file__=file, __package__=source.package, __builtins__=hooks)
            before = dict(registry.declared)
            try:
                exec(compile(source.text, file, "exec"), vars(module))
            except BaseException:
                del self.modules[source.name]
                raise
            # A wrapper made in a helper module declares under that module's name.
            self.declared[source.name] = [
                entry for key, entry in registry.declared.items() if key[0].startswith(PREFIX) and key not in before
            ]
            return module

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        source = self.sources.get(resolve_name("." * level + name, globals["__package__"]) if level else name)
        # A package is always the installed one: only that can find its submodules.
        if source and source.name != source.package and (fromlist or not source.package):
            return self.modules.get(source.name) or self.run(source)
        return builtins.__import__(name, globals, locals, fromlist, level)

    def classes(self) -> Iterator[type]:
        for name, module in sorted(self.modules.items()):
            homes = (module.__name__, self.sources[name].package.partition(".")[0])
            for value in vars(module).values():
                if isinstance(value, type) and value.__module__.partition(".")[0] in homes:
                    yield value


def _check_layer_names(found: Iterable[type]) -> None:
    """Keras finds a saved layer's class by its bare name, so two of one name would be mixed up."""
    layers: dict[str, type] = {}
    for kind in found:
        if hasattr(kind, "get_config") and kind.__module__.startswith(PREFIX):
            first = layers.setdefault(kind.__name__, kind)
            if first is not kind:
                homes = " and ".join(each.__module__.removeprefix(PREFIX) for each in (first, kind))
                raise UserError(f"plug-ins {homes} both define a class {kind.__name__!r}: rename one")


_cached = cache(_Bundle)


def _bundle(sources: Sequence[Source]) -> _Bundle:
    with _lock:
        bundle = _cached(tuple(sources))
        # Another run's plug-ins may have taken these names since.
        sys.modules.update({module.__name__: module for module in bundle.modules.values()})
        return bundle


def load(sources: Sequence[Source]) -> registry.Catalogue:
    """The built-ins and everything that these sources declare, in name order. Each set of sources runs once."""
    return dict(sorted(_bundle(sources).catalogue.items()))


def classes(sources: Sequence[Source]) -> dict[str, type]:
    """The classes that these sources define or take from their own package, for Keras's `custom_objects`."""
    bundle = _bundle(sources)
    for source in sources:  # a layer's class is often in a helper that is imported on the first call
        bundle.run(source)
    _check_layer_names(bundle.classes())
    return {kind.__name__: kind for kind in bundle.classes()}


def _primitive(name: str, sources: Sequence[Source]) -> registry.Primitive:
    return _bundle(sources).catalogue[name]


def _reduce(entry: registry.Primitive) -> tuple[Any, ...]:
    """By name and source, since a plug-in's module cannot be imported. A backbone that a config names goes whole."""
    if id(entry) in _homes or entry.name in registry.built_in():
        return _primitive, (entry.name, _homes.get(id(entry), ()))
    return registry.Primitive, tuple(getattr(entry, field.name) for field in fields(entry))


copyreg.pickle(registry.Primitive, _reduce)
