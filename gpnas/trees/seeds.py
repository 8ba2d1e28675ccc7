"""Find seed trees: bundled files by name, a user's files by path, or the text of a tree."""

import ast
from importlib.resources import files
from pathlib import Path

from gpnas.errors import UserError
from gpnas.spec.joined import JOINED
from gpnas.trees.parser import split


def bundled() -> list[str]:
    return sorted(path.name[:-4] for path in files("gpnas.seeds").iterdir() if path.name.endswith(".txt"))


def is_file(source: str) -> bool:
    return source not in bundled() and ("(" not in source or source.endswith(".txt"))


def seed_text(source: str) -> str:
    if source in bundled():
        return (files("gpnas.seeds") / f"{source}.txt").read_text(encoding="utf-8")
    try:
        return Path(source).read_text(encoding="utf-8-sig") if is_file(source) else source
    except (OSError, UnicodeError) as error:
        raise UserError(f"{source!r} is not a tree, a readable file or one of {bundled()}: {error}") from error


def read_seeds(source: str) -> list[ast.expr]:
    """A joined model stands for its members."""
    return [
        member
        for tree in split(seed_text(source))
        for member in (tree.args if isinstance(tree, ast.Call) and ast.unparse(tree.func) == JOINED else ()) or [tree]
    ]


def for_backbone(name: str, stages: int) -> str:
    """Several sizes, so that one suits the budget. All its branches together may be too wide for a union."""
    trees = [f"ridge_head(pooled(image, {name!r}, {stages}, {side}))" for side in (128, 64, 224)]
    trees += [f"ridge_head(pooled(image, {name!r}, {stages}, {side}, pooling='mean'))" for side in (128, 64, 224)]
    trees += [f"ridge_head(pooled(image, {name!r}, {max(1, stages // 2)}, 128), 'linear')"]
    return "\n".join([*trees, f"learner(image, global_avg_pool({name}(data, {stages}, 96, 1)), 'adam', resolution=96)"])
