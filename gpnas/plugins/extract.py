"""A stand-alone module built from a script's or notebook's primitives and just what they use."""

import ast
import dataclasses
import dis
import inspect
import linecache
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any, get_args, get_origin

import numpy as np

from gpnas.errors import UserError
from gpnas.registry import Primitive

MAX_ITEMS = 20_000  # in one array or container


class _Unstorable(Exception):
    """Says why, as the end of a sentence about the value."""


def extract(entries: Sequence[Primitive], namespace: dict[str, Any]) -> str:
    """The text of a module that declares these primitives, whose globals are `namespace`."""
    module = _Module(namespace)
    for entry in entries:
        try:
            module.definition(entry.function)
            if inspect.unwrap(namespace.get(entry.name, print)) is not inspect.unwrap(entry.function):
                raise _Unstorable("has lost its name to something else: define it again, or `del` the name")
            module.need(entry.name)
        except _Unstorable as error:
            raise UserError(f"primitive {entry.name!r} cannot be stored: it {error}") from None
    return module.text()


class _Module:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.imports: set[str] = set()
        self.blocks: dict[str, str] = {}

    def need(self, name: str) -> None:
        """Bind `name` as it is bound now, and everything that this takes."""
        if name in self.blocks:
            return
        self.blocks[name] = ""
        value = self.namespace[name]
        if statement := self.import_of(name, value):
            self.imports.add(statement)
            return
        own = self.is_own(value) and value.__name__ == name
        text = self.blocks[name] = self.definition(value) if own else f"{name} = {self.expression(value)}"
        for used in sorted(_globals(text)[0] & self.namespace.keys()):
            try:
                if used == "__file__" or not used.startswith("__"):
                    self.need(used)
            except _Unstorable as error:
                raise _Unstorable(f"uses {used!r}, which {error}") from None
            except RecursionError:
                raise _Unstorable(f"uses {used!r}, which holds itself") from None
        # `import skimage.filters` binds only `skimage`.
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Attribute):
                root, _, rest = ast.unparse(node).partition(".")
                base = self.namespace.get(root)
                if isinstance(base, ModuleType) and (path := f"{base.__name__}.{rest}") in sys.modules:
                    self.imports.add(f"import {path}" if root == base.__name__ else f"import {path} as _")

    def is_own(self, value: Any) -> bool:
        defined = callable(value) and (isinstance(value, type) or inspect.isfunction(inspect.unwrap(value)))
        return defined and value.__module__ == self.namespace.get("__name__")

    @cached_property
    def nodes(self) -> list[tuple[str, ast.AST]]:
        """Everything in the script, or in the notebook's cells from first to last, with its file."""
        cells = [file for file, entry in list(linecache.cache.items()) if len(entry) > 1 and entry[1] is None]
        files = [self.namespace.get("__file__") or "", *(file for file in cells if " (stored " not in file)]
        return [(file, node) for file in files for node in _nodes(file)]

    def import_of(self, name: str, value: Any) -> str | None:
        """The user's own import where there is one: an object's `__module__` is often a private path."""
        if isinstance(value, ModuleType):
            return f"import {name}" if value.__name__ == name else f"import {value.__name__} as {name}"
        if type(value) not in (bool, int, float, str, list, dict, set):  # these are stored at their current values
            for _, node in self.nodes:
                if isinstance(node, ast.ImportFrom) and not node.level and node.module in sys.modules:
                    for alias in node.names:
                        member = name if alias.name == "*" else alias.name
                        if (alias.asname or member) == name and getattr(sys.modules[node.module], member, ...) is value:
                            return f"from {node.module} import {member}" + (f" as {name}" if alias.asname else "")
        return None

    def definition(self, value: Any) -> str:
        """The `def` or `class` statement behind a value, with its decorators."""
        target = inspect.unwrap(value)
        is_class = isinstance(target, type)
        qualified = target.__qualname__ if is_class else target.__code__.co_qualname
        if "<lambda>" in qualified:
            raise _Unstorable("is a lambda: write it with `def`")
        if "." in qualified:
            raise _Unstorable("is defined inside a function (a closure) or a class: move it to the top level")
        members = vars(target).values() if is_class else [target]
        codes = [member.__code__ for member in members if inspect.isfunction(member)]
        places = [(code.co_filename, code.co_firstlineno) for code in codes if _owner(code) == qualified]
        # A class does not know its line, but its methods do. Without any, take the last of that name.
        nodes = [(places[0][0], node) for node in _nodes(places[0][0])] if places else self.nodes
        for file, node in reversed(nodes):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == qualified:
                first, last = min(part.lineno for part in [node, *node.decorator_list]), node.end_lineno or 0
                if not places or first <= places[0][1] <= last:
                    if target is not value and not node.decorator_list:
                        raise _Unstorable("is wrapped by a call: use the wrapper as a decorator")
                    if any(isinstance(each, ast.ImportFrom) and each.module == "__future__" for each in _nodes(file)):
                        self.imports.add("from __future__ import annotations")
                    lines = linecache.getlines(file)[first - 1 : last]
                    return ast.unparse(node) if node.col_offset else "".join(lines).rstrip()
        raise _Unstorable("has no source that Python can find: define it in a file or a notebook cell")

    def expression(self, value: Any) -> str:
        """Code that makes an equal value."""
        kind, show = type(value), self.expression
        if value is None or value is ... or kind in (bool, int, str, bytes, range):
            return repr(value)
        if kind in (float, complex):
            return repr(value) if kind is float and math.isfinite(value) else f"{kind.__name__}({str(value)!r})"
        if kind in (list, tuple, set, frozenset, dict, np.ndarray):
            if (size := value.size if kind is np.ndarray else len(value)) > MAX_ITEMS:
                raise _Unstorable(f"holds {size:,} items, over the limit of {MAX_ITEMS:,}: load it from a file")
            if kind is dict:
                return "{" + ", ".join(f"{show(key)}: {show(item)}" for key, item in value.items()) + "}"
            if kind in (set, frozenset):
                return f"{kind.__name__}([{', '.join(sorted(map(show, value)))}])"
            if kind is not np.ndarray:
                items = ", ".join(map(show, value))
                return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcU":
            array = f"{self.module('numpy')}.array({show(value.ravel().tolist())}, {value.dtype.str!r})"
            return f"{array}.reshape({value.shape})" if kind is np.ndarray else f"{array}[0]"
        if isinstance(value, PurePath):
            return f"{self.module('pathlib')}.Path({str(value)!r})"
        if isinstance(value, Enum):
            return f"{show(kind)}({show(value.value)})"
        if (origin := get_origin(value)) and get_args(value):
            return f"{show(origin)}[{', '.join(map(show, get_args(value)))}]"
        if kind is partial:
            return f"{show(partial)}({show(value.func)}, *{show(value.args)}, **{show(value.keywords)})"
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return f"{show(kind)}({', '.join(map(show, value))})"
        if dataclasses.is_dataclass(kind) and not hasattr(kind, "__post_init__"):
            names = [field.name for field in dataclasses.fields(kind) if field.init]
            if set(getattr(value, "__dict__", ())) <= set(names):
                return f"{show(kind)}({', '.join(f'{name}={show(getattr(value, name))}' for name in names)})"
        return self.reference(value)

    def reference(self, value: Any) -> str:
        """Code that finds a function or class by its name."""
        if value is type(None):
            return "type(None)"
        if isinstance(value, ModuleType):
            return self.module(value.__name__)
        name, home = getattr(value, "__name__", ""), getattr(value, "__module__", None) or "numpy"  # for ufuncs
        if self.is_own(value):
            self.definition(value)
            if self.namespace.get(name) is not value:
                raise _Unstorable(f"holds an earlier definition of {name!r}: assign it again")
            return name
        if isinstance(name, str) and getattr(sys.modules.get(home), name, None) is value:
            return name if home == "builtins" and name not in self.namespace else f"{self.module(home)}.{name}"
        raise _Unstorable(f"is or holds a live object ({type(value).__name__}): create that inside the function")

    def module(self, name: str) -> str:
        alias = f"_{name.replace('.', '_')}"  # the plain name may mean something else in the script
        self.imports.add(f"import {name} as {alias}")
        return alias

    def text(self) -> str:
        """Imports, then the rest in the script's order, moved up only where a statement needs it at once."""
        waiting = {name: text for name, text in self.blocks.items() if text}

        def place(name: str) -> Iterator[str]:
            if text := waiting.pop(name, None):
                for earlier in sorted(_globals(text)[1]):
                    yield from place(earlier)
                yield text

        imports = "\n".join(sorted(self.imports, key=lambda line: ("__future__" not in line, line)))
        return "\n\n\n".join([imports, *(text for name in self.namespace for text in place(name))]) + "\n"


def _owner(code: CodeType) -> str:
    return code.co_qualname.partition(".")[0]


def _nodes(file: str) -> Iterator[ast.AST]:
    with suppress(SyntaxError):  # a cell that never ran
        yield from ast.walk(ast.parse("".join(linecache.getlines(file))))


def _globals(text: str) -> tuple[set[str], set[str]]:
    """The global names that a statement reads: all of them, and those read before any function is called."""
    later, at_once = set(), set()
    codes = [compile(text, "", "exec")]
    for node in ast.walk(ast.parse(text)):
        hint = getattr(node, "annotation", None) or getattr(node, "returns", None)
        if isinstance(hint, ast.Constant) and isinstance(hint.value, str):
            with suppress(SyntaxError):
                codes.append(compile(hint.value, "", "eval"))
    for code in codes:
        codes.extend(constant for constant in code.co_consts if isinstance(constant, CodeType))
        for instruction in dis.get_instructions(code):
            if instruction.opname == "LOAD_NAME":
                at_once.add(instruction.argval)
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
                later.add(instruction.argval)
    return later | at_once, at_once
