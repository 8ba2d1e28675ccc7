"""What each command does and prints. Each imports only what it needs."""

import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gpnas import tables
from gpnas.errors import UserError, printable
from gpnas.files import read_versioned, write_rows
from gpnas.run.directory import Result, RunDirectory, locate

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
    options = {**options, **_overrides(arguments, ("workers",))}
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
    task = _task_of(arguments.model, arguments.pick)
    if task == "generation":
        raise UserError(f"{arguments.model} holds generators, which read no images: use `gpnas sample`")
    if (task == "frame-prediction") != bool(arguments.out):
        raise UserError("--out FOLDER is where a frame predictor writes its frames; a classifier takes none")
    if arguments.out:
        write_rows(sys.stdout, _predict_frames(_load(arguments.model, arguments), arguments))
        return
    from gpnas.data.image_files import list_inputs

    paths = list_inputs(arguments.paths)
    _load(arguments.model, arguments, light=True).print_labels(paths)


def sample(arguments: Namespace) -> None:
    from gpnas.data.output import write_image

    if (task := _task_of(arguments.directory, arguments.pick)) != "generation":
        raise UserError(f"{arguments.directory} is a run of the task {task}; only generation makes samples")
    if not 1 <= arguments.count <= MAX_SAMPLES or arguments.seed < 0:
        raise UserError(f"--count must be from 1 to {MAX_SAMPLES:,}, and --seed not negative")
    out = Path(arguments.out or Path(arguments.directory, "samples.png"))
    write_image(out, _load(arguments.directory, arguments).grid(arguments.count, arguments.seed))
    print(out)


def evaluate(arguments: Namespace) -> None:
    from gpnas.config import load

    reading = load(None, _overrides(arguments, ())).data.model_dump(exclude_unset=True)
    model = _load(arguments.model, arguments)
    model.reading = {**model.reading, **reading}
    scores = model.evaluate(arguments.data[0] if len(arguments.data) == 1 else arguments.data)
    _print([json.dumps(scores)] if arguments.json else tables.scores(scores))


def inspect(arguments: Namespace) -> None:
    from gpnas.config import load
    from gpnas.data.dataset import read
    from gpnas.data.survey import Survey
    from gpnas.tasks import TASKS

    settings = load(None, _overrides(arguments))
    options = TASKS[settings.task], settings.data, settings.seed
    facts = Survey(read(settings.data.path, *options), *options).to_json()
    _print([json.dumps(facts, indent=1)] if arguments.json else tables.survey(facts))


def report(arguments: Namespace) -> None:
    from gpnas.run.report import report_on

    print(report_on(arguments.directories, arguments.out))


def export(arguments: Namespace) -> None:
    from gpnas.exporting import write_export
    from gpnas.exporting.check import describe

    result, data = Result.read(arguments.directory), arguments.data
    options = arguments.pick, arguments.format, arguments.int8, data, arguments.trust
    record = write_export(result, Path(arguments.out), *options)
    print(f"{arguments.out}: model {record['model']['id']} as {arguments.format}; {describe(record['check'])}")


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


def _task_of(path: str, pick: str | None) -> str:
    return read_versioned(locate(path, pick)[0] / "pipeline.json")["task"]


def _load(path: str, arguments: Namespace, light: bool = False) -> Any:
    """A `light` classifier only predicts, and in ONNX or LiteRT starts sooner."""
    folders = locate(path, arguments.pick)
    keras = (folders[0] / "model.keras").exists()
    if light and not keras:
        from gpnas.runtime.labeller import Labeller

        return Labeller.open(*folders, arguments.trust)
    from gpnas.tasks import open_model
    from gpnas.training.environment import start_keras

    if keras:
        start_keras(own_process=True)
    return open_model(*folders, arguments.trust)


def _predict_frames(model: Any, arguments: Namespace) -> Iterator[list[Any]]:
    from gpnas.data.output import write_image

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
        overrides, trust = {**_overrides(arguments), **fixed}, getattr(arguments, "trust", False)
        with new_session(None, config, True, overrides, arguments.started, trust) as session:
            result = session.search()
    except KeyboardInterrupt:
        if session:
            _print_state(session.run)
        raise
    _print_result(result)


def _print(lines: Iterable[str]) -> None:
    print(printable("\n".join(lines)))


def _print_state(run: RunDirectory) -> None:
    if run.result.exists():
        _print_result(Result.read(run.path))
        return
    trainings = run.journal.read_bytes().count(b"\n") if run.journal.exists() else 0
    print(f"{run.path}: {trainings} trials so far and no models yet. If it has stopped: {_resume_command(run.path)}")


def _resume_command(path: Path) -> str:
    return f"gpnas resume {shlex.quote(str(path))}"


def _print_result(result: Result) -> None:
    _print(tables.front(result))
    if result.interrupted:
        how = _resume_command(result.directory)
        print(f"\nInterrupted, or still running. These models can be used; to finish and test them: {how}")
