"""What each command does and prints. Each imports only what it needs."""

import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpnas import tables
from gpnas.errors import UserError
from gpnas.files import write_rows
from gpnas.run.directory import Result, RunDirectory

OPTIONS = ("data", "method", "time", "trials", "seed", "workers", "out")
MAX_SAMPLES = 10_000


def run(arguments: Namespace) -> None:
    _search(arguments, arguments.config, {})


def train(arguments: Namespace) -> None:
    from gpnas.api import single_tree

    _search(arguments, None, single_tree(arguments.expression))


def resume(arguments: Namespace) -> None:
    from gpnas import api

    options = {name: getattr(arguments, name) for name in ("time", "trials", "data", "trust", "started")}
    try:
        _print_result(api.resume(arguments.directory, **options))
    except KeyboardInterrupt:
        _print_state(RunDirectory(arguments.directory))
        raise


def show(arguments: Namespace) -> None:
    if arguments.json:
        print(json.dumps(Result.read(arguments.directory).to_json(), indent=1))
    else:
        _print_state(RunDirectory.existing(arguments.directory))


def predict(arguments: Namespace) -> None:
    result = Result.read(arguments.model)
    if result.task == "generation":
        raise UserError(f"{arguments.model} holds generators, which read no images: use `gpnas sample`")
    if (result.task == "frame-prediction") != bool(arguments.out):
        raise UserError("--out FOLDER is where a frame predictor writes its frames; a classifier takes none")
    write_rows(sys.stdout, (_predict_frames if arguments.out else _classify)(result, arguments))


def sample(arguments: Namespace) -> None:
    from gpnas.data.output import write_image

    result = Result.read(arguments.directory)
    if result.task != "generation":
        raise UserError(f"{arguments.directory} is a run of the task {result.task}; only generation makes samples")
    if not 1 <= arguments.count <= MAX_SAMPLES or arguments.seed < 0:
        raise UserError(f"--count must be from 1 to {MAX_SAMPLES:,}, and --seed not negative")
    out = Path(arguments.out or result.directory / "samples.png")
    write_image(out, result.load(arguments.pick, arguments.trust).grid(arguments.count, arguments.seed))
    print(out)


def evaluate(arguments: Namespace) -> None:
    from gpnas.config import load

    reading = load(None, _overrides(arguments, ())).data.model_dump(exclude_unset=True)
    model = Result.read(arguments.model).load(arguments.pick, arguments.trust)
    model.reading = {**model.reading, **reading}
    scores = model.evaluate(arguments.data[0] if len(arguments.data) == 1 else arguments.data)
    print(json.dumps(scores) if arguments.json else "\n".join(tables.scores(scores)))


def primitives(arguments: Namespace) -> None:
    from gpnas import config, plugins

    catalogue = plugins.load(plugins.gather(config.load(None, _overrides(arguments)).plugins))
    rows = [
        {
            "name": entry.name,
            "kind": entry.kind,
            "family": entry.family,
            "summary": entry.summary,
            "genes": {gene.name: gene.describe() for gene in entry.genes},
        }
        for entry in sorted(catalogue.values(), key=lambda entry: (entry.kind, entry.family))
    ]
    lines = ("{name:26} {kind:14} {family:15} {summary}".format(**row) for row in rows)
    print(json.dumps(rows, indent=1) if arguments.json else "\n".join(lines))


def _classify(result: Result, arguments: Namespace) -> Iterator[list[Any]]:
    from gpnas.data.images import list_inputs

    paths = list_inputs(arguments.paths)
    model = result.load(arguments.pick, arguments.trust)
    answers = model.predict_proba(paths)
    yield ["path", "label", "confidence"]
    for path, row in zip(paths, answers, strict=True):
        yield [path, model.classes[row.argmax()], f"{row.max():.4f}"]


def _predict_frames(result: Result, arguments: Namespace) -> Iterator[list[Any]]:
    from gpnas.data.output import write_image

    model = result.load(arguments.pick, arguments.trust)
    yield ["sequence", "frames"]
    for path in arguments.paths:
        for name, frames in model.forecasts(path):
            folder = Path(arguments.out, *[Path(path).stem] * Path(path).is_file(), name)
            if folder.exists():
                raise UserError(f"{folder} already exists and is never overwritten: choose another --out")
            for number, frame in enumerate(frames, 1):
                write_image(folder / f"{number:03}.png", frame)
            yield [name, str(folder)]


def _overrides(arguments: Namespace, options: tuple[str, ...] = OPTIONS) -> dict[str, Any]:
    from gpnas.config import parse_assignment

    flags = {name: value for name in options if (value := getattr(arguments, name, None)) is not None}
    return {**dict(map(parse_assignment, arguments.set)), **flags}


def _search(arguments: Namespace, config: str | None, fixed: dict[str, Any]) -> None:
    from gpnas.api import new_session

    session = None
    try:
        with new_session(None, config, True, {**_overrides(arguments), **fixed}, arguments.started) as session:
            result = session.search()
    except KeyboardInterrupt:
        if session:
            _print_state(session.run)
        raise
    _print_result(result)


def _print_state(run: RunDirectory) -> None:
    if run.result.exists():
        _print_result(Result.read(run.path))
        return
    trainings = run.journal.read_bytes().count(b"\n") if run.journal.exists() else 0
    print(f"{run.path}: {trainings} trainings so far and no models yet. If it has stopped: {_resume_command(run.path)}")


def _resume_command(path: Path) -> str:
    return f"gpnas resume {shlex.quote(str(path))}"


def _print_result(result: Result) -> None:
    print("\n".join(tables.front(result)))
    if result.interrupted:
        print(f"\nInterrupted. These models can be used; to finish and test them: {_resume_command(result.directory)}")
