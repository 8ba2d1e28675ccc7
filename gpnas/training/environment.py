"""Choose and configure the Keras back end. All of this must happen before Keras is imported."""

import faulthandler
import os
import sys
import tempfile
from importlib.metadata import distributions
from importlib.util import find_spec
from itertools import islice

from gpnas.errors import UserError

BACKENDS = ("tensorflow", "jax", "torch")
JAX_CUDA = ("jax_cuda12_plugin", "jax_cuda13_plugin")
GPU_INSTALL = {"tensorflow": "'tensorflow[and-cuda]'", "jax": "'jax[cuda12]'", "torch": "--force-reinstall torch"}
NO_GPU = "-1"  # as CUDA_VISIBLE_DEVICES, it hides them all
GPU_SHARE = "XLA_PYTHON_CLIENT_MEM_FRACTION"  # of a GPU's memory; JAX reads it, and backend.py passes it to PyTorch
USABLE_GPU_MEMORY = 0.9  # each process's CUDA context lies outside its share

DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "1",  # off by default on AMD processors, where it doubles the speed of convolutions
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),  # with the next: reuse each step's buffers, not fresh pages
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
# Keras and TensorFlow import these if they can, which doubles the time that they take to start.
OPTIONAL_IMPORTS = ("IPython", "jax", "matplotlib", "pandas", "sklearn")
# Keras imports TensorFlow to save and load under any back end, and with oneDNN on it announces itself.
BESIDE_TENSORFLOW = {"TF_ENABLE_ONEDNN_OPTS": "0"}


def choose_backend(name: str, gpu: bool = False) -> str:
    """`auto` follows KERAS_BACKEND, or else takes JAX if it can use a GPU, or else the first that is installed."""
    if name == "auto":
        preferred = ("jax", *BACKENDS) if gpu and any(map(find_spec, JAX_CUDA)) else BACKENDS
        name = os.environ.get("KERAS_BACKEND") or next(filter(find_spec, preferred), BACKENDS[0])
    if name not in BACKENDS or not find_spec(name):
        raise UserError(f"backend {name!r} is not installed, or is not one of {', '.join(BACKENDS)}")
    return name


def worker_environment(backend: str, gpu: str | None, cores: int, sharing: int = 1) -> dict[str, str]:
    """Each operation gets one thread. A job that is given more cores splits its batches between them.

    `sharing` workers have this GPU.
    """
    limited = gpu is not None and "XLA_CLIENT_MEM_FRACTION" not in os.environ  # JAX refuses to have both
    single = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
    return {
        **DEFAULTS,
        **({GPU_SHARE: f"{USABLE_GPU_MEMORY / sharing:.3f}"} if limited else {}),
        **os.environ,
        **dict.fromkeys((*single, "TF_NUM_INTRAOP_THREADS"), "1"),
        "TF_NUM_INTEROP_THREADS": str(cores),
        "KERAS_BACKEND": backend,
        **({} if backend == "tensorflow" else BESIDE_TENSORFLOW),
        **({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}),
        **({"JAX_PLATFORMS": "cpu"} if gpu == NO_GPU else {}),
    }


def not_started(backend: str, cause: str) -> UserError:
    """On one line, with the versions that are most often at odds."""
    found = (one for name in (backend, "keras", "numpy") for one in islice(distributions(name=name), 1))
    versions = ", ".join(f"{one.name} {one.version}" for one in found)
    return UserError(f"the back end {backend} did not start ({versions}): {' '.join(cause.split())}")


def start_keras(own_process: bool = False) -> None:
    """Import Keras without the back end's start-up chatter. In a process of gpnas's own, also without its extras."""
    if "keras" in sys.modules:
        return
    for name, value in {**DEFAULTS, "KERAS_BACKEND": choose_backend("auto")}.items():
        os.environ.setdefault(name, value)
    if os.environ["KERAS_BACKEND"] != "tensorflow":
        os.environ.update(BESIDE_TENSORFLOW)
    hidden = set(OPTIONAL_IMPORTS) - {os.environ["KERAS_BACKEND"], *sys.modules} if own_process else set()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    standard_error = os.dup(2)
    with tempfile.TemporaryFile() as chatter:
        os.dup2(chatter.fileno(), 2)
        if own_process:
            faulthandler.enable(standard_error)  # or a crash in native code would leave no word
        try:
            import keras

            keras.ops.zeros(1)
        except Exception as error:
            raise not_started(os.environ["KERAS_BACKEND"], f"{type(error).__name__}: {error}") from error
        finally:
            if own_process:
                faulthandler.disable()
            os.dup2(standard_error, 2)
            os.close(standard_error)
            for name in hidden:
                del sys.modules[name]
