"""Finding and reading weights. Nothing here reaches the network."""

import logging
import threading
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants, utils
from safetensors.numpy import save_file
from tqdm.auto import tqdm

from gpnas import Pretrained, UserError
from gpnas.data import pretrained
from gpnas.data.pretrained import WeightsUnavailable, locate, open_weights

MODEL = Pretrained("maker/net.v1", stages=1)


def write(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({"kernel": np.arange(600, dtype=np.float32), "bias": np.ones(2, np.float32)}, path)
    return path


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """An empty cache, and a hub that answers."""
    hub = SimpleNamespace(
        head=Mock(), download=Mock(side_effect=lambda *_, **__: str(write(tmp_path / "new.safetensors")))
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "get_session", lambda: hub)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    monkeypatch.setattr(pretrained, "_outages", {})
    return hub


@pytest.fixture
def cached(tmp_path):
    repository, commit = tmp_path / "cache" / "models--maker--net.v1", "0" * 40
    path = write(repository / "snapshots" / commit / "model.safetensors")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    return path


def test_a_path_is_its_own_source(tmp_path):
    path = write(tmp_path / "mine.safetensors")
    assert locate(Pretrained(str(path), 1), tmp_path / "elsewhere") == path
    with pytest.raises(UserError, match=r"no weights file at .*absent"):
        locate(Pretrained(str(tmp_path / "absent.safetensors"), 1), None)


@pytest.mark.parametrize("place", ["net.v1.safetensors", "net.v1/model.safetensors", "maker/net.v1/model.safetensors"])
def test_a_named_folder_comes_before_the_cache(place, tmp_path, cached):
    path = write(tmp_path / "weights" / place)
    assert locate(MODEL, tmp_path / "weights") == path


@pytest.mark.parametrize(("folder", "cause"), [(".", "does not hold maker/net.v1"), ("absent", "is not a folder")])
def test_a_named_folder_is_the_only_place_searched(folder, cause, tmp_path, cached, hub):
    with pytest.raises(WeightsUnavailable, match=rf"{cause}.*net\.v1\.safetensors"):
        locate(MODEL, tmp_path / folder)
    hub.download.assert_not_called()


def test_the_cache_needs_no_network(cached, hub):
    assert locate(MODEL, None) == cached
    hub.head.assert_not_called()
    hub.download.assert_not_called()


def test_downloads_quietly_and_restores_the_clients_settings(tmp_path, hub):
    logger = logging.getLogger("huggingface_hub.file_download")

    def settings():
        return utils.are_progress_bars_disabled(), logger.isEnabledFor(logging.WARNING)

    def download(*arguments, revision, tqdm_class):
        assert revision is tqdm_class is None
        assert arguments == ("maker/net.v1", "model.safetensors")
        assert settings() == (True, False)
        return str(write(tmp_path / "new.safetensors"))

    before, hub.download.side_effect = settings(), download
    assert locate(MODEL, None) == tmp_path / "new.safetensors"
    assert settings() == before


def test_a_pinned_revision_is_fetched_in_place_of_the_cached_one_with_a_progress_bar(cached, hub, capsys):
    assert locate(replace(MODEL, revision="0" * 40)) == cached != locate(replace(MODEL, revision="1" * 40), None, True)
    assert hub.download.call_args.kwargs == {"revision": "1" * 40, "tqdm_class": tqdm}
    assert "downloading maker/net.v1" in capsys.readouterr().err


def test_offline_mode_is_respected(monkeypatch, hub):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(WeightsUnavailable, match=r"HF_HUB_OFFLINE.*`weights`"):
        locate(MODEL, None)
    hub.head.assert_not_called()
    hub.download.assert_not_called()


def test_an_outage_is_probed_once_and_then_forgotten(monkeypatch, hub):
    hub.head.side_effect = OSError("no route")
    for model in (MODEL, Pretrained("maker/other", 1)):
        with pytest.raises(WeightsUnavailable, match=r"cannot be reached \(no route\)"):
            locate(model, None)
    hub.head.assert_called_once()
    hub.download.assert_not_called()
    hub.head.side_effect = None
    monkeypatch.setattr(pretrained, "RETRY_SECONDS", 0)
    assert locate(MODEL, None).is_file()


def test_a_silent_network_fails_fast(monkeypatch, hub):
    released = threading.Event()
    hub.head.side_effect = lambda *_, **__: released.wait(30)
    monkeypatch.setattr(pretrained, "PROBE_SECONDS", 0.05)
    start = time.monotonic()
    with pytest.raises(WeightsUnavailable, match="no answer"):
        locate(MODEL, None)
    released.set()
    assert time.monotonic() - start < 10


def test_a_failed_download_names_its_cause(hub):
    hub.download.side_effect = RuntimeError("404 Not Found\nand a page of advice")
    with pytest.raises(WeightsUnavailable, match=r"maker/net\.v1: the download failed \(404 Not Found\)"):
        locate(MODEL, None)


def test_a_source_that_names_nothing(hub):
    with pytest.raises(WeightsUnavailable, match=r"\.safetensors file"):
        locate(Pretrained("/models/net.pth", 1), None)
    hub.head.assert_not_called()


@pytest.mark.parametrize("length", [0, 20, -100])
def test_a_truncated_file_is_unavailable(length, cached):
    cached.write_bytes(cached.read_bytes()[:length])
    with pytest.raises(WeightsUnavailable, match=r"cannot read.*fetch it again"):
        locate(MODEL, None)


def test_weights_are_a_lazy_read_only_mapping(cached):
    weights = open_weights(cached)
    weights._file = Mock(wraps=weights._file)
    assert sorted(weights) == ["bias", "kernel"] and len(weights) == 2
    assert "kernel" in weights and "other" not in weights and weights.get("other") is None
    np.testing.assert_array_equal(weights["bias"], [1, 1])
    weights._file.get_tensor.assert_called_once_with("bias")
    with pytest.raises(TypeError):
        weights["bias"] = np.zeros(2)
