"""Find the files that a manifest's cells stand for: a path, a name in some folder beside it, or an ID."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from gpnas.data.folders import split_named
from gpnas.data.image_files import is_image_name, walk
from gpnas.data.labelled import plain_name
from gpnas.errors import UserError

MAX_DEPTH = 4  # of the folders searched, beyond those that the cells name


def locate(manifest: Path, cells: Sequence[str], labels: Sequence[str], splits: Sequence[str | None]) -> list[str]:
    """A file that cannot be found keeps the path that it was given, and is named when it is read."""
    cells = [cell.replace("\\", "/") for cell in cells]
    paths = [str(manifest.parent / cell) for cell in cells]
    if not (missing := [row for row, path in enumerate(paths) if not os.path.isfile(path)]):
        return paths
    wanted = {row: [*map(plain_name, Path(cells[row]).parts)] or [""] for row in missing}
    index = _index(manifest.parent, MAX_DEPTH + max(map(len, wanted.values())))
    bases: defaultdict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)  # the rows that each would answer
    for row, (*parents, name) in wanted.items():
        options = [
            (tuple(folders[: len(folders) - len(parents)]), path)
            for folders, path in index.get(name, ())
            if not parents or folders[-len(parents) :] == parents
        ]
        options = [one for one in options if splits[row] and splits[row] in map(split_named, one[0])] or options
        for base, path in [one for one in options if plain_name(labels[row]) in one[0]] or options:
            bases[base].setdefault(row, []).append(path)
    # Beside paths that lead somewhere, a namesake in another folder is another image, such as a mask.
    ranked = sorted(bases.items(), key=lambda item: -len(item[1])) if len(missing) == len(cells) else [((), bases[()])]
    chosen: dict[int, tuple[int, str]] = {}
    for _, rows in ranked:
        for row, found in rows.items():
            rivals = [*found, chosen[row][1]] if chosen.get(row, (0,))[0] == len(rows) else found
            if len(rivals) > 1:
                raise UserError(f"{cells[row]} in {manifest} could be {' or '.join(rivals[:2])}: give its whole path")
        if chosen.keys().isdisjoint(rows):
            chosen |= {row: (len(rows), found[0]) for row, found in rows.items()}
    return [chosen[row][1] if row in chosen else path for row, path in enumerate(paths)]


def _index(root: Path, depth: int) -> dict[str, list[tuple[list[str], str]]]:
    """Each image's folders and path, by its name with and without its ending."""
    index = defaultdict(list)
    for parent, folders, names in walk(root):
        parts = list(map(plain_name, Path(parent).relative_to(root).parts))
        if len(parts) >= depth:
            folders.clear()
        for name in filter(is_image_name, sorted(names)):
            for key in (normalize("NFC", name), plain_name(os.path.splitext(name)[0])):
                index[key].append((parts, os.path.join(parent, name)))
    return index
