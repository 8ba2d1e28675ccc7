"""Results as lines of plain text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from gpnas.errors import printable
from gpnas.run.directory import Result
from gpnas.spec.scores import ERRORS, headline

MOST_COLUMNS = 12  # of a confusion matrix
MOST_LISTED = 5


def front(result: Result) -> Iterator[str]:
    yield (
        f"{result.directory}: {result.method}, {result.trials} trials ({result.failed} failed)"
        f" in {result.generations} generations, {result.seconds:.0f} s\n"
    )
    best = result.best.estimate
    bounds = None if best["low"] is None else [best["low"], best["high"]]
    expected = headline({best["metric"]: best["value"], "images": best["images"]}, best["metric"], bounds)
    name = f"{best['metric'].replace('_', ' ')} " * (best["metric"] in ERRORS.values())
    yield f"Expect {name}{expected} on new images, going by {best['how']}. Intervals are for 95%.\n"
    scores = [["test", "validation"], *map(result.headlines, result.front)]
    tests, validations = (
        [cell.ljust(max(map(len, column))) for cell in column] for column in zip(*scores, strict=True)
    )
    yield f"  {'id':12}  {'origin':7}  {'parameters':>10}  {'MACs':>13}  {tests[0]}  {validations[0]}".rstrip()
    for member, test, validation in zip(result.front, tests[1:], validations[1:], strict=True):
        yield (
            f"{'*' if member is result.best else ' '} {member.id}  {member.origin:7}  {member.parameters:>10,}"
            f"  {member.macs:>13,}  {test}  {validation}"
        ).rstrip()
    yield ""
    yield from (f"{member.id}: {member.expression}" for member in result.front)
    if total := sum(result.account.values()):
        yield "\nWhere the time went:"
        yield from (f"  {name:20} {own:7.1f} s {own / total:5.0%}" for name, own in result.account.items())
    if result.left_out_seeds:
        yield "\nSeeds left out, which result.json lists:"
        yield from (f"  {own:3} {reason}" for reason, own in Counter(result.left_out_seeds.values()).most_common())
    yield from (f"\nNote: {warning}." for warning in result.warnings)


def scores(scores: dict[str, Any]) -> Iterator[str]:
    intervals = scores.get("intervals", {})
    for name, value in scores.items():
        if not isinstance(value, dict | list):
            interval = "  (95%: {:.4f} to {:.4f})".format(*intervals[name]) if intervals.get(name) else ""
            yield f"{name:18} {_cell(value)}{interval}"
    if unknown := scores.get("unknown_classes"):
        yield f"\nThe model does not know these classes, whose images count as wrong: {', '.join(unknown)}"
    if "by_class" not in scores:
        return
    names, matrix = list(map(str, scores["classes"])), scores["confusion_matrix"]
    columns = {"class": names, "images": list(map(sum, matrix))}
    for name, values in scores["by_class"].items():
        pairs = zip(values, scores["intervals_by_class"][name], strict=True)
        columns[name] = [bounds and "{:.3f} ({:.2f}-{:.2f})".format(value, *bounds) for value, bounds in pairs]
    if len(names) <= MOST_COLUMNS:
        columns |= {f"as {name}": [row[at] for row in matrix] for at, name in enumerate(names)}
    yield from _table(columns)


def survey(facts: dict[str, Any]) -> Iterator[str]:
    sizes = [f"{size} ({count:,})" for size, count in facts["sizes"].items()]
    shape = "x".join(map(str, facts["shape"]))
    yield f"{facts['images']:,} images in {len(facts['classes'])} classes, worked on at {shape}"
    yield f"sizes, after data.max_side: {', '.join(sizes[:MOST_LISTED])}{_more(sizes)}"
    yield f"groups (patients): {facts['groups'] or 'none known'}"
    columns = {"class": [*facts["classes"], "all"], "images": [*facts["classes"].values(), facts["images"]]}
    for name, split in facts["splits"].items():
        columns[name if split["given"] else f"{name} (cut)"] = [*split["classes"].values(), split["images"]]
    yield from _table(columns)
    if facts["cross_validated"]:
        yield "\nThe data is small: models are judged by cross-validation, and then learn from train and validation."
    duplicates, unreadable = list(map(" = ".join, facts["duplicates"])), list(facts["unreadable"].values())
    for heading, lines in (("sets of copies (duplicates)", duplicates), ("unreadable files", unreadable)):
        yield f"\n{heading}: {len(lines)}"
        yield from (f"  {line}" for line in [*lines[:MOST_LISTED], _more(lines).strip()] if line)
    yield from (f"\nNote: {warning}." for warning in facts["warnings"])
    if facts["refusal"]:
        yield f"\nA run would be refused: {facts['refusal']}."


def _more(items: list[str]) -> str:
    return f" and {len(items) - MOST_LISTED} more; see --json" if len(items) > MOST_LISTED else ""


def _table(columns: dict[str, Any]) -> Iterator[str]:
    cells = [[heading, *map(_cell, values)] for heading, values in columns.items()]
    widths = [max(map(len, column)) for column in cells]
    yield ""
    for first, *others in zip(*cells, strict=True):
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:], strict=True)])


def _cell(value: Any) -> str:
    return (
        "-"
        if value is None
        else f"{value:.4f}"
        if isinstance(value, float)
        else printable(str(value)).replace("\n", "\\n")
    )
