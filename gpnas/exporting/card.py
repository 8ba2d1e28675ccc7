"""The model card of an export."""

import json
from collections.abc import Iterator
from typing import Any

from gpnas.run.directory import Member
from gpnas.runtime.engines import FILES
from gpnas.spec.tasks import headline
from gpnas.training.models import Model

LOAD = 'model = keras.saving.load_model("model.keras")'
USES = {
    "classification": "```\npython predict.py IMAGE_OR_FOLDER...\n```\n\n"
    "`predict.py` applies the preprocessing, which the network's file does not hold. Confidences are not calibrated.",
    "generation": f"```python\nimport keras\n\n{LOAD}\n"
    "images = model(keras.random.normal((16, 1, 1, 100)))  # in 0..1\n```",
    "frame-prediction": '```python\nimport sys\nimport keras\n\nsys.path.insert(0, "lib")\n'
    f"import gpnas.primitives._conv_lstm\n\n{LOAD}\n"
    "following = model.predict(clips)  # sequences x frames x height x width x channels, in 0..1\n```",
}


def card(member: Member, model: Model, record: dict[str, Any]) -> Iterator[str]:
    """Users' text stands in indented blocks, where Markdown leaves it alone."""
    check = record["check"]
    yield f"# Model {member.id}\n"
    yield (
        f"A model for {model.task}, found by gpnas (`{record['method']}`). It has {member.parameters:,} parameters, and"
        f" takes {member.macs:,} multiply-adds. It works at {'x'.join(map(str, model.image_format.shape))}.\n"
    )
    yield f"    {' '.join(member.expression.split())}\n"
    if model.classes:
        yield f"Classes, in the order of its outputs:\n\n    {json.dumps(model.classes, ensure_ascii=False)}\n"
    yield f"## Use\n\nWith Python 3.14, after `pip install -r requirements.txt`:\n\n{USES[model.task]}\n"
    yield "## Scores\n\n| Validation | Test |\n|--:|--:|"
    yield f"| {headline(member.validation)} | {headline(member.test)} |\n"
    yield "These are the original's. Validation chose the model, so it flatters. Other kinds of data may score less.\n"
    yield f"`{FILES[record['export']]}` was reloaded and compared: {describe(check)}.\n"
    yield "`lib/` is part of gpnas, under the MIT licence. Pretrained weights keep the licence of their source."


def describe(check: dict[str, Any]) -> str:
    text = f"in {check['precision']}, on {check['examples']:,} {check['source']} examples,"
    text += f" its outputs differ by {check['difference']:.2g} at most"
    if "accuracy" in check:
        text += f"; accuracy {check['accuracy']:.1%}, against the original's {check['original_accuracy']:.1%}"
    return text
