"""Trained models, as users hold them. Importing this loads no back end."""

from pathlib import Path

from gpnas.files import read_versioned
from gpnas.runtime.predictor import PIPELINE
from gpnas.training.models.base import Model
from gpnas.training.models.classifier import Classifier
from gpnas.training.models.frame_predictor import FramePredictor
from gpnas.training.models.generator import Generator

__all__ = ["Classifier", "FramePredictor", "Generator", "Model", "open_model"]


def open_model(folder: Path, plugin_folder: Path, trust: bool) -> Model:
    task = read_versioned(folder / PIPELINE)["task"]
    kind = next(kind for kind in (Classifier, Generator, FramePredictor) if kind.task == task)
    return kind.open(folder, plugin_folder, trust)
