"""Run an exported network without Keras."""

import os
from collections.abc import Callable
from pathlib import Path
from threading import local

import numpy as np

from gpnas.errors import UserError

Engine = Callable[[list[np.ndarray]], np.ndarray]  # several threads may call it at once
FILES = {"keras": "model.keras", "onnx": "model.onnx", "litert": "model.tflite"}
PACKAGES = {"keras": "keras", "onnx": "onnxruntime", "litert": "ai-edge-litert"}


def input_name(number: int) -> str:
    return f"input_{number}"


def open_engine(folder: Path) -> Engine | None:
    """None if the folder holds a Keras model."""
    for name, start in (("onnx", _onnx), ("litert", _litert)):
        if (path := folder / FILES[name]).exists():
            try:
                return start(path)
            except ImportError:
                raise UserError(f"{path} needs the package {PACKAGES[name]}") from None
            except Exception as error:  # the runtimes have no common kind for a damaged file
                raise UserError(f"cannot load {path}: {error}") from error
    return None


def _onnx(path: Path) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = max(1, (os.cpu_count() or 1) // 2)  # two batches run at once
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the decoder needs those cores
    session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, {input_name(at): values for at, values in enumerate(inputs)})[0]


def _litert(path: Path) -> Engine:
    from ai_edge_litert.interpreter import Interpreter

    content, own = path.read_bytes(), local()
    own.run = Interpreter(model_content=content).get_signature_runner()

    def run(inputs: list[np.ndarray]) -> np.ndarray:
        if not hasattr(own, "run"):  # an interpreter serves one thread
            own.run = Interpreter(model_content=content).get_signature_runner()
        (output,) = own.run(**{input_name(at): values for at, values in enumerate(inputs)}).values()
        return output

    return run
