"""The model card of an export."""

import json
from collections.abc import Iterator
from typing import Any

from gpnas.exporting.check import describe
from gpnas.registry import built_in
from gpnas.run.directory import Member
from gpnas.runtime.engines import FILES
from gpnas.runtime.predictor import terms
from gpnas.spec.scores import headline
from gpnas.training.model import Model

LOAD = 'model = keras.saving.load_model("model.keras")'
USES = {
    "classification": "```\npython predict.py IMAGE_OR_FOLDER...\n```\n\n"
    "`predict.py` applies the preprocessing, which the network's file does not hold.",
    "generation": f"```python\nimport keras\n\n{LOAD}\n"
    "images = model(keras.random.normal((16, 1, 1, 100)))  # in 0..1\n```",
    "frame-prediction": '```python\nimport sys\nimport keras\n\nsys.path.insert(0, "lib")\n'
    f"import gpnas.primitives._conv_lstm\n\n{LOAD}\n"
    "following = model.predict(clips)  # sequences x frames x height x width x channels, in 0..1\n```",
}


def card(member: Member, model: Model, record: dict[str, Any], backbones: dict[str, Any] | None) -> Iterator[str]:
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
    if model.classes:
        yield f"Its probabilities are {'calibrated on held-out images' if model.label_weights else 'not calibrated'}.\n"
    if len(set(model.label_weights or ())) > 1:
        yield "To favour rare classes, its label is the largest product of probability and weight:\n"
        yield f"    {model.label_weights}\n"
    yield "## Scores\n\n| Validation | Test |\n|--:|--:|"
    yield f"| {headline(member.validation)} | {headline(member.test)} |\n"
    yield "These are the original's, with 95% intervals. Validation chose the model, so it flatters.\n"
    yield "Other kinds of data may score less.\n"
    yield f"`{FILES[record['export']]}` was reloaded and compared: {describe(check)}.\n"
    yield "## Terms\n\n`lib/` is part of gpnas, under the MIT licence."
    for op, own in (_backbones(model) if backbones is None else backbones).items():
        yield f"\nIt holds pretrained weights, as `{op}`:\n"
        yield from (f"    {key}: {' '.join(text.split())}" for key, text in own.items())


def _backbones(model: Model) -> dict[str, Any]:
    """Of a model that was saved without their terms."""
    entries = {layer.op: model.catalogue.get(layer.op) or built_in().get(layer.op) for layer in model.candidate.layers}
    return {op: terms(entry.pretrained) for op, entry in entries.items() if entry and entry.pretrained}
