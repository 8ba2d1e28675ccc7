"""Write docs/configuration.md from the settings: `python docs/make_configuration.py`."""

import json
from collections.abc import Iterator
from pathlib import Path

from gpnas.run.settings import Settings
from gpnas.spec.section import Section

PAGE = Path(__file__).with_name("configuration.md")
INTRODUCTION = """\
# Configuration

Generated from the settings by `python docs/make_configuration.py`.

Each key can be set in a YAML file, with `--set key=value`, or as a keyword of `gpnas.search`:

```
gpnas run experiment.yaml --set limits.parameters=100000 --set 'backbones=[]'
```

Paths in a file are relative to that file, and all others to the current directory. `data: photos` is short for
`data.path`. A `time` or `trials` given outside the file replaces both of the file's. The files in
[configs/](../configs) run by name: `gpnas run digits`.

| Key | Default | Meaning |
|---|---|---|
"""


def rows(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if field.default_factory:
            yield from rows(field.annotation, f"{prefix}{name}.")
        else:
            default = "" if field.default is None else f"`{json.dumps(field.default).replace(chr(34), '')}`"
            yield f"| `{prefix}{name}` | {default} | {field.description} |\n"


def page() -> str:
    return INTRODUCTION + "".join(rows(Settings))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
