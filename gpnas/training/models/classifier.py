"""A classifier that can be scored on labelled data."""

import logging
from typing import Any

import numpy as np

from gpnas.data import sources
from gpnas.data.image_files import Skips
from gpnas.data.patients import NoGroup
from gpnas.data.settings import DataSettings
from gpnas.data.splits import first_alike
from gpnas.errors import UserError
from gpnas.runtime.labeller import Labeller
from gpnas.training.clinical import report
from gpnas.training.models.base import Model, to_score

log = logging.getLogger(__name__)


class Classifier(Model, Labeller):
    def evaluate(self, data: Any, groups: Any = None) -> dict[str, Any]:
        """`groups` names each image's patient, if `data` is an (images, labels) pair."""
        data, settings = data if groups is None else (*data, groups), DataSettings(**self.reading)
        try:
            parts = to_score(sources.read(data, settings))
        except NoGroup as error:  # new data need not be named as the training data was
            log.warning("scoring without patients: %s", error)
            parts = to_score(sources.read(data, settings.model_copy(update={"group": None})))
        spelt = {str(name): number for number, name in enumerate(self.classes)}
        index = {**{name.casefold(): number for name, number in spelt.items()}, **spelt}
        names = [str(label) for part in parts for label in part.labels.tolist()]
        labels = [index.get(name, index.get(name.casefold())) for name in names]
        if unknown := sorted({name for name, label in zip(names, labels, strict=True) if label is None}):
            raise UserError(f"the model does not know the classes {unknown}; it knows {list(spelt)}")
        skips = Skips(len(names), settings.max_unreadable)
        probabilities = np.concatenate([self.predict_proba(part.images, skips) for part in parts])
        kept = skips.kept([image for part in parts for image in part.images])
        known = np.concatenate([part.group_names for part in parts])[kept].tolist()
        patients = first_alike(known) if any(known) else None
        return report(np.array(labels)[kept], probabilities, self.classes, patients, settings.positive)
