"""The `gpnas` command. It imports the rest only when a command runs, so that `--help` is instant."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from time import monotonic

from gpnas import __version__
from gpnas.errors import UserError

DATA_HELP = (
    "class folders, a zip of them, a manifest, IDX or .npz files, or a data set's name; repeat it to join several"
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gpnas", description="Labelled images in, a Pareto front of trained models out.")
    parser.add_argument("--version", action="version", version=f"gpnas {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    run = command("run", "search for models")
    run.add_argument("config", nargs="?", help="a YAML file, or the name of a bundled one")
    train = command("train", "train one pipeline")
    train.add_argument("expression", help="as `gpnas show` prints it")
    resume = command("resume", "go on with a run, or give it a larger total budget, or more as in --time +30s")
    show = command("show", "print a run's front")
    predict = command("predict", "label images, as CSV; or predict the frames that follow sequences")
    sample = command("sample", "write a grid of a generator's images")
    evaluate = command("evaluate", "score a model on labelled data: its test split if it has one, or else all of it")
    inspect = command("inspect", "check a data set, and show its classes, sizes, splits and faults")
    report = command("report", "write a run's report as one HTML file, or compare several runs")
    export = command("export", "write a model as a folder that runs without gpnas")
    primitives = command("primitives", "list what the search can use")

    for one in (resume, show, sample, export):
        one.add_argument("directory", metavar="DIR")
    for one in (predict, evaluate):
        one.add_argument("model", metavar="MODEL", help="a run directory, or an exported model")
    for one in (predict, evaluate, sample, export):
        one.add_argument("--pick", metavar="ID", help="a model on the front (default: the best)")
    predict.add_argument("paths", metavar="PATH", nargs="+", help="image files or folders")
    predict.add_argument("--out", metavar="FOLDER", help="for predicted frames")
    sample.add_argument("--out", metavar="FILE", help="an image file (default: samples.png in DIR)")
    sample.add_argument("--count", type=int, default=100, metavar="N")
    sample.add_argument("--seed", type=int, default=0, metavar="N")
    for one in (evaluate, inspect):
        one.add_argument("data", metavar="DATA", nargs="+")
    report.add_argument("directories", metavar="DIR", nargs="+")
    report.add_argument("--out", metavar="FILE", help="default: report.html in DIR, or comparison.html here")
    export.add_argument("--format", choices=("keras", "onnx", "litert"), default="keras")
    export.add_argument("--int8", action="store_true", help="quantise, and measure what that costs")
    export.add_argument("--out", metavar="FOLDER", required=True)
    export.add_argument("--data", metavar="PATH", action="append", help="the run's data, if it has moved")
    for one in (run, train, resume):
        one.add_argument("--data", metavar="PATH", action="append", help=DATA_HELP)
        one.add_argument("--time", metavar="T", help="budget for the whole command, such as 90s, 5m or 1h")
        one.add_argument("--workers", type=int, metavar="N")
    run.add_argument("--trials", type=int, metavar="N", help="candidates to search; alone, the run is repeatable")
    resume.add_argument("--trials", metavar="N", help="candidates in all, or +N for that many more")
    run.add_argument("--method", help="gp (the default), random, morphism, sane or eosa")
    for one in (run, train, inspect):
        one.add_argument("--seed", type=int, metavar="N")
    for one in (run, train):
        one.add_argument("--out", metavar="DIR", help="the run directory (default: a new one under runs/)")
    for one in (run, train, resume, evaluate, inspect, primitives):
        one.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="any setting; VALUE is YAML")
    for one in (run, resume, predict, evaluate, sample, export):
        one.add_argument("--trust", action="store_true", help="allow the plug-ins and cluster of someone else's run")
    for one in (show, evaluate, inspect, primitives):
        one.add_argument("--json", action="store_true")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    started = monotonic()
    arguments = build_parser().parse_args(argv, argparse.Namespace(started=started))
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        from gpnas import commands

        getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except UserError as error:
        print(f"gpnas: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `gpnas predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:  # a full disk, or a folder that may not be written
        remedy = "; mend that, and `gpnas resume` goes on" * (arguments.command in ("run", "train", "resume"))
        print(f"gpnas: error: {error}{remedy}", file=sys.stderr)
        return 2
    return 0
