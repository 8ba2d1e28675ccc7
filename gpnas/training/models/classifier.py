"""A classifier that can be scored on labelled data."""

from functools import cached_property
from typing import Any

import numpy as np

from gpnas.data import near_copies, sources
from gpnas.data.labelled import plain_name
from gpnas.data.learnt import Learnt
from gpnas.data.patients import NoGroup
from gpnas.data.scanning import Scan
from gpnas.data.settings import DataSettings
from gpnas.data.splits import first_alike, kinship
from gpnas.errors import UserError, logger
from gpnas.runtime.labeller import Labeller
from gpnas.training.clinical import report
from gpnas.training.models.base import INDEX, Model, to_score

log = logger(__name__)


class Classifier(Model, Labeller):
    def evaluate(self, data: Any, groups: Any = None) -> dict[str, Any]:
        """Of the `images`, the `seen` are left out, and the rest are `scored`.

        `groups` names each image's patient, if `data` is an (images, labels) pair.
        """
        data, settings = sources.gathered(data), DataSettings(**self.reading, max_side=self.image_format.max_side)
        data, known = data if groups is None else (*data, groups), list(map(plain_name, self.classes))
        try:
            splits = sources.read(data, settings, known=known)
        except NoGroup as error:  # new data need not be named as the training data was
            log.warning("scoring without patients: %s", error)
            splits = sources.read(data, settings.model_copy(update={"group": None}), known=known)
        for note in (note for part in splits.values() for note in part.notes):
            log.warning(note)
        scan = Scan({"test": splits["test"]} if "test" in splits else splits, settings)
        parts, seen = to_score(scan.splits), self._seen(scan)
        rows = np.flatnonzero(~seen)
        images = [image for part in parts for image in part.images]
        labels, unknown = self._numbered(np.concatenate([part.labels.astype(str) for part in parts])[rows].tolist())
        names = np.concatenate([part.group_names for part in parts])[rows].tolist()
        patients = first_alike(names)
        identical = first_alike(scan.hashes[at] for at in rows)
        kin = kinship(patients, near_copies.find(scan.thumbnails[rows], identical, labels))
        probabilities = self.predict_proba([images[at] for at in rows])
        scores = report(
            labels, probabilities, self.classes, patients if any(names) else None, settings.positive,
            predicted=self.decide(probabilities), kin=kin, unknown=unknown,
        )  # fmt: skip
        counts = {"images": len(seen), "seen": int(seen.sum()) if self.learnt else None, "scored": len(rows)}
        return {**scores, **counts, "unknown_classes": unknown}

    @cached_property
    def learnt(self) -> Learnt | None:
        root, side = self.root, self.image_format.max_side
        return Learnt.read(root / INDEX, root / "splits.csv", side) if root else None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "learnt": self.learnt and Learnt(self.learnt.digests)}

    def _seen(self, scan: Scan) -> np.ndarray:
        if not self.learnt:
            log.warning("this model has no record of the images that it learnt from, so none can be left out")
            return np.zeros(len(scan.hashes), bool)
        if (seen := self.learnt.recognises(scan)).all():
            raise UserError(
                f"the model learnt from all {len(seen):,} of these images, or from copies: give it new ones"
            )
        return seen

    def _numbered(self, names: list[str]) -> tuple[np.ndarray, list[str]]:
        """Each name's class, and the names that the model does not know, which are numbered after its own."""
        spellings = (lambda name: plain_name(name).casefold(), plain_name, str)  # the most exact decides
        index = {spell(name): number for spell in spellings for number, name in enumerate(self.classes)}
        found = {
            name: next((index[key] for spell in spellings[::-1] if (key := spell(name)) in index), None)
            for name in set(names)
        }
        if unknown := sorted(name for name, number in found.items() if number is None):
            log.warning("the model does not know these classes, whose images count as wrong: %s", ", ".join(unknown))
            found |= {name: number for number, name in enumerate(unknown, len(self.classes))}
        return np.array([found[name] for name in names]), unknown
