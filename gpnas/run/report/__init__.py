"""One HTML file that needs no network. Python gathers the facts as JSON, and the scripts draw them as text and SVG."""

import base64
import json
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from gpnas.errors import UserError
from gpnas.files import write_text
from gpnas.run.directory import Result, RunDirectory
from gpnas.run.report.facts import gather

PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<title>gpnas report</title><style>{style}</style></head>
<body><noscript>This report is drawn with JavaScript.</noscript><main></main>
<script type="application/json" id="runs">{runs}</script><script>{script}</script></body></html>
"""


def report_on(directories: Sequence[str | Path], out: str | Path | None) -> Path:
    if not directories:
        raise UserError("name a run directory to report on")
    results = list(map(Result.read, directories))
    path = Path(out or (results[0].directory / "report.html" if len(results) == 1 else "comparison.html"))
    write_report(results, path)
    return path


def write_report(results: Sequence[Result], path: Path) -> None:
    style, *scripts = (
        (files(__name__) / name).read_text(encoding="utf-8") for name in ("style.css", "drawing.js", "sections.js")
    )
    script = "\n".join(scripts)
    runs = json.dumps([gather(result, RunDirectory(result.directory)) for result in results], separators=(",", ":"))
    digest = base64.b64encode(sha256(script.encode()).digest()).decode()
    write_text(path, PAGE.format(digest=digest, style=style, script=script, runs=runs.replace("<", "\\u003c")))
