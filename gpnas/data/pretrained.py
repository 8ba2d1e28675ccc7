"""Finding, fetching and reading the weights of pretrained backbones."""

import logging
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpnas.errors import UserError
from gpnas.types import Pretrained, Shape, Weights

FILE_NAME, CONFIG = "model.safetensors", "config.json"
KERAS = ".keras"
PROBE_SECONDS = 3.0
RETRY_SECONDS = 30.0

# When and why each hub last failed to answer, so that a run waits once, not once for each backbone.
_outages: dict[str, tuple[float, str]] = {}


class WeightsUnavailable(UserError):
    """A backbone's weights cannot be found, downloaded or read."""


class Published(NamedTuple):
    """A file in a Hugging Face repository."""

    source: str
    revision: str | None = None
    name: str = FILE_NAME

    @property
    def address(self) -> str:
        return f"https://huggingface.co/{self.source}/resolve/{self.revision or 'main'}/{self.name}"

    @property
    def local_name(self) -> str:
        return self.source.rpartition("/")[2] + Path(self.name).suffix


def locate(pretrained: Pretrained, folder: Path | None = None, progress: bool = False) -> Path:
    """A readable weights file: the source if it is one, else from `folder` alone, else cached or downloaded."""
    source = pretrained.source
    if source.endswith(KERAS):
        return Path(source)
    local = source.endswith(".safetensors")
    path = Path(source).expanduser() if local else fetch(Published(source, pretrained.revision), folder, progress)
    open_weights(path)
    return path


def fetch(file: Published, folder: Path | None, progress: bool = False) -> Path:
    return _in_folder(file, Path(folder).expanduser()) if folder else _in_cache(file) or _download(file, progress)


def shapes_in(path: Path) -> dict[str, Shape]:
    """Of the arrays in a safetensors file, without reading them."""
    weights = _LazyWeights(path)
    return {name: tuple(weights._file.get_slice(name).get_shape()) for name in weights}


def open_weights(path: Path) -> Weights:
    """The arrays of a safetensors file, each read when it is asked for."""
    return _LazyWeights(Path(path))


class _LazyWeights(Mapping[str, np.ndarray]):
    def __init__(self, path: Path) -> None:
        from safetensors import SafetensorError, safe_open

        if not path.is_file():
            raise WeightsUnavailable(f"there is no weights file at {path}: correct the path, or put the file there")
        try:
            # This checks the header against the file's length, so it catches a truncated download.
            self._file = safe_open(path, framework="numpy")
        except (SafetensorError, OSError) as error:
            raise WeightsUnavailable(
                f"cannot read the weights in {path} ({error}): delete {path.resolve()} and fetch it again"
            ) from error
        self._path = path
        self._names = dict.fromkeys(self._file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        try:
            return self._file.get_tensor(name)
        except (TypeError, AttributeError) as error:  # a type that NumPy lacks
            raise WeightsUnavailable(
                f"cannot read {name!r} in {self._path} ({error}): save the weights as float32"
            ) from error

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _in_folder(file: Published, folder: Path) -> Path:
    source = file.source
    places = (folder / file.local_name, folder / source.rpartition("/")[2] / file.name, folder / source / file.name)
    for place in places:
        if place.is_file():
            return place
    cause = f"does not hold {source}" if folder.is_dir() else "is not a folder"
    raise WeightsUnavailable(
        f"`weights` names {folder}, which {cause}: save {file.address} as {places[0]}, "
        "or leave `weights` out to download it"
    )


def _in_cache(file: Published) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(file.source, file.name, revision=file.revision)
    except ValueError as error:
        raise WeightsUnavailable(
            f"{file.source!r} is no source of weights: name a Hugging Face repository or a .safetensors file"
        ) from error
    except OSError as error:
        raise _not_fetched(file, f"the Hugging Face cache cannot be read ({error})") from error
    return Path(found) if isinstance(found, str) else None


def _download(file: Published, progress: bool) -> Path:
    from huggingface_hub import constants, hf_hub_download
    from tqdm.auto import tqdm

    if constants.HF_HUB_OFFLINE:
        raise _not_fetched(file, "they are not cached and HF_HUB_OFFLINE is set", "unset it")
    with _quiet():
        if cause := _outage(constants.ENDPOINT):
            raise _not_fetched(file, f"they are not cached and {constants.ENDPOINT} cannot be reached ({cause})")
        if progress:
            print(f"downloading {file.source}; the clock starts afterwards", file=sys.stderr, flush=True)
        try:
            bar = tqdm if progress else None
            return Path(hf_hub_download(file.source, file.name, revision=file.revision, tqdm_class=bar))
        except Exception as error:  # what it raises depends on its version, its HTTP client and its transfer protocol
            raise _not_fetched(file, f"the download failed ({_brief(error)})", "try again") from error


def _outage(endpoint: str) -> str | None:
    """Why the hub does not answer, if it does not. Left to itself, the client retries for minutes."""
    from huggingface_hub import get_session

    if endpoint in _outages and time.monotonic() - _outages[endpoint][0] < RETRY_SECONDS:
        return _outages[endpoint][1]
    outcomes: list[str | None] = []

    def probe() -> None:
        try:
            get_session().head(endpoint, timeout=PROBE_SECONDS)
            outcomes.append(None)
        except Exception as error:
            outcomes.append(_brief(error))

    # A thread, because no time-out covers looking up the host's name.
    thread = threading.Thread(target=probe, daemon=True)
    thread.start()
    thread.join(PROBE_SECONDS)
    cause = outcomes[0] if outcomes else f"no answer in {PROBE_SECONDS:g} s"
    if cause:
        _outages[endpoint] = time.monotonic(), cause
    return cause


@contextmanager
def _quiet() -> Iterator[None]:
    from huggingface_hub import utils

    logger = logging.getLogger("huggingface_hub")
    level, had_bars = logger.level, not utils.are_progress_bars_disabled()
    with warnings.catch_warnings(action="ignore"):
        logger.setLevel(logging.CRITICAL)
        utils.disable_progress_bars()
        try:
            yield
        finally:
            logger.setLevel(level)
            if had_bars:
                utils.enable_progress_bars()


def _brief(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _not_fetched(file: Published, cause: str, remedy: str = "run once with a network") -> WeightsUnavailable:
    return WeightsUnavailable(
        f"no weights for {file.source}: {cause}; {remedy}, or save {file.address} as "
        f"{file.local_name} in a folder and name that folder under `weights`"
    )
