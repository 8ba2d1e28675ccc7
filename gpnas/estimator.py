"""A search as a scikit-learn classifier."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from gpnas import api
from gpnas.data.images import as_images
from gpnas.data.labelled import as_labels, one_spelling
from gpnas.errors import UserError
from gpnas.run.directory import Member, Result, RunDirectory
from gpnas.training.jobs import GALLERY

Section = dict[str, Any] | None
Names = list[str] | None


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """The keywords are the config's keys, with None for the default, and these:

    image_shape: of one image, if each comes flattened into a row.
    pick: the model of the front to predict with, by position or id. It can be changed after `fit`.
    out: keeps the run directory. Later fits get `OUT-2` and so on. Without it the directory is temporary.
    """

    def __init__(
        self,
        *,
        time: str | float | None = None,
        trials: int | None = None,
        method: str | None = None,
        seed: int | None = None,
        workers: int | None = None,
        backend: str | None = None,
        objectives: Names = None,
        preprocessing: Names = None,
        layers: Names = None,
        backbones: Names = None,
        exclude: Names = None,
        weights: str | None = None,
        plugins: Names = None,
        data: Section = None,
        limits: Section = None,
        evaluation: Section = None,
        training: Section = None,
        cluster: Section = None,
        gp: Section = None,
        morphism: Section = None,
        sane: Section = None,
        eosa: Section = None,
        config: api.Config = None,
        out: str | Path | None = None,
        image_shape: tuple[int, ...] | None = None,
        pick: int | str = 0,
        progress: bool = False,
        trust: bool = False,
    ) -> None:
        self.time, self.trials, self.method, self.seed = time, trials, method, seed
        self.workers, self.backend, self.objectives, self.preprocessing = workers, backend, objectives, preprocessing
        self.layers, self.backbones, self.exclude, self.weights = layers, backbones, exclude, weights
        self.plugins, self.data, self.limits, self.evaluation = plugins, data, limits, evaluation
        self.training, self.cluster, self.gp, self.morphism = training, cluster, gp, morphism
        self.sane, self.eosa, self.config, self.out = sane, eosa, config, out
        self.image_shape, self.pick, self.progress, self.trust = image_shape, pick, progress, trust

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`X` is a stack of images, or a list of images or paths. `groups` names each image's patient."""
        as_labels(y := list(y) if isinstance(y, Iterator) else y)  # names a missing one
        check_classification_targets(y := column_or_1d(y))
        y = one_spelling([y.astype(str)])[0].astype(y.dtype) if y.dtype.kind in "OU" else y
        classes, codes = np.unique(y, return_inverse=True)
        own = ("out", "image_shape", "pick", "data")
        settings = {key: value for key, value in self.get_params().items() if value is not None and key not in own}
        # An estimator's user keeps a test set of their own.
        settings |= {f"data.{key}": value for key, value in {"test": 0, **(self.data or {})}.items()}
        pair = self._images(X), classes.astype(str)[codes]
        self.result_ = api.search(pair, groups=groups, out=self._new_folder(), **settings)
        self.classes_ = classes
        self._loaded: dict[str, Any] = {}
        return self

    @property
    def pareto_front_(self) -> list[Member]:
        check_is_fitted(self)
        return self.result_.front

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class, unless the search went by balanced error, which favours rare ones."""
        model, columns = self._model()
        return self.classes_[np.argsort(columns)][model.decide(model.predict_proba(self._images(X)))]

    def predict_proba(self, X: Any) -> np.ndarray:
        model, columns = self._model()
        return model.predict_proba(self._images(X))[:, columns]

    def __getstate__(self) -> dict[str, Any]:
        """The models go along, and nothing that names or shows the data."""
        state = dict(super().__getstate__())
        if result := state.pop("result_", None):
            run = RunDirectory(result.directory)
            paths = [*run.plugins.glob("*"), *(path for path in run.models.glob("*/*") if path.name != GALLERY)]
            files = {path.relative_to(run.path.absolute()).as_posix(): path.read_bytes() for path in paths}
            files[run.result.name] = json.dumps(replace(result, warnings=[]).to_json()).encode()
            state |= {"_loaded": {}, "_files": {**files, run.config.name: b"{}"}}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        files = state.pop("_files", None)
        super().__setstate__({"trust": False, **state})
        if files:
            folder = self._temporary()
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            self.result_ = Result.read(folder)

    def _model(self) -> tuple[Any, list[int]]:
        """The one picked, and its output for each of `classes_`."""
        front = self.pareto_front_
        name = self.pick if isinstance(self.pick, str) else front[self.pick].id
        if name not in self._loaded:
            self._loaded[name] = self.result_.load(name, trust=True)  # made here, or unpickled, which runs code anyway
        return self._loaded[name], list(map(self._loaded[name].classes.index, self.classes_.astype(str)))

    def _images(self, X: Any) -> Any:
        X = as_images(X) if isinstance(X, Iterator) else X
        if self.image_shape:
            return np.reshape(np.asarray(X), (len(X), *self.image_shape))
        if getattr(X, "ndim", 0) == 2:
            raise UserError(f"X has shape {X.shape}: give a stack of images, or set image_shape if each is a row")
        return X

    def _new_folder(self) -> Path:
        if self.out is None:
            return self._temporary()
        folders = (Path(f"{Path(self.out)}{f'-{number}' * (number > 1)}").absolute() for number in count(1))
        return next(folder for folder in folders if not folder.exists() or not any(folder.iterdir()))

    def _temporary(self) -> Path:
        folder = tempfile.mkdtemp(prefix="gpnas-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)
