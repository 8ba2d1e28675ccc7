"""The scikit-learn estimator, with the real trainer."""

import gc
import inspect
import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from support import TINY, shapes, write_folders

import gpnas
from gpnas.run.settings import Settings


def quick(**more):
    return gpnas.ImageClassifier(
        trials=1, backbones=[], evaluation={"work": 2}, gp={"seeds": [TINY]}, workers=1, **more
    )


def test_it_takes_every_setting_and_clones():
    assert set(Settings.model_fields) - set(inspect.signature(gpnas.ImageClassifier).parameters) == {"task"}
    twin = clone(quick(time="5m"))
    assert is_classifier(twin) and twin.get_params() == quick(time="5m").get_params()
    with pytest.raises(NotFittedError):
        twin.predict(shapes()[0])
    with pytest.raises(gpnas.UserError, match="image_shape"):
        twin.fit(np.zeros((9, 64)), np.arange(9) % 3)


def test_fit_predict_and_dump_without_leaving_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.array([10, 9, 2])[np.arange(180) % 3]  # as text they sort the other way
    fitted, new = quick().fit(shapes()[0], labels, groups=np.arange(180) // 9), shapes(seed=1)[0]
    probabilities, directory = fitted.predict_proba(new), fitted.result_.directory
    assert fitted.classes_.tolist() == [2, 9, 10] and fitted.score(new, labels) > 0.85
    assert fitted.pareto_front_[0].validation["patients"] == 20 and not list(tmp_path.iterdir())
    joblib.dump(fitted, "model.joblib")
    del fitted
    gc.collect()
    assert not directory.exists() and np.allclose(joblib.load("model.joblib").predict_proba(new), probabilities)


def test_a_pickle_and_an_export_name_and_show_nothing_of_the_data(tmp_path):
    images, labels = shapes(90)
    images[1] = images[0]  # a warning then names both
    paths = sorted(write_folders(tmp_path / "secret", images, labels).glob("*/*"))
    data = paths, [path.parent.name for path in paths]
    fitted = quick().fit(iter(paths), data[1], groups=[f"secret{at // 3}" for at in range(90)])
    gpnas.export(fitted.result_.directory, tmp_path / "model")
    exported = b"".join(path.read_bytes() for path in (tmp_path / "model").glob("*.*"))
    assert "secret" in fitted.result_.warnings[0]
    for content in (pickle.dumps(fitted), exported):
        assert not [text for text in (b"secret", b"data:image", b"signatures") if text in content]
    assert pickle.loads(pickle.dumps(fitted)).predict(paths).tolist() == fitted.predict(paths).tolist()


def test_in_a_pipeline_under_cross_validation(tmp_path):
    images, labels = shapes(360)
    pipeline = make_pipeline(MinMaxScaler(), quick(image_shape=(12, 12, 3), out=tmp_path / "run"))
    assert cross_val_score(pipeline, images.reshape(360, -1), labels, cv=2, error_score="raise").min() > 0.8
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "run-2"]
