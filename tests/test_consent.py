"""Nothing runs, leaves or lingers without consent, and hostile input meets a limit."""

import gzip
import shutil
import struct
import zipfile

import numpy as np
import pytest
from support import command, shapes, write_folders

import gpnas
from gpnas import config, memory
from gpnas.cli import main
from gpnas.data import readers, scanning, sheets
from gpnas.errors import UserError


@pytest.mark.parametrize("copied", [False, True])
def test_a_strangers_config_needs_trust_for_its_plug_in_and_its_cluster(search, tmp_path, monkeypatch, copied):
    (plugin := tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    path = search(trials=1, plugins=[plugin]).directory / "config.yaml"
    path = shutil.copy(path, tmp_path / "copy.yaml") if copied else path
    search("own", config=path)
    (tmp_path / "ran").unlink()
    plugin.write_text(plugin.read_text() + "  # changed, so that it is run again")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "stranger"))
    with pytest.raises(UserError, match=r"run the plug-in .*mine\.py.*--trust"):
        search("refused", config=path)
    assert not (tmp_path / "ran").exists() and not (tmp_path / "refused").exists()
    search("without", config=path, plugins=[])
    search("trusted", config=path, trust=True)
    assert (tmp_path / "ran").exists()
    path.write_text(path.read_text().replace("address: null", "address: tcp://127.0.0.1:1"))
    monkeypatch.setattr("gpnas.run.session.Cluster", lambda *_: pytest.fail("it connected"))
    with pytest.raises(UserError, match=r"send the data to tcp://127\.0\.0\.1:1"):
        search("sent", config=path)


def test_no_decoded_image_outlives_the_command(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "KEPT_TOGETHER", 10)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = str(write_folders(tmp_path / "data", *shapes(60)))
    assert main(["inspect", data]) == 0
    gpnas.search(data, trials=1, backbones=[], out=tmp_path / "run", progress=False)
    assert not (tmp_path / "cache").exists() and not (tmp_path / "run/cache").exists()


def test_every_backbone_is_pinned_and_its_terms_are_known():
    sources = [entry.pretrained for entry in gpnas.registry.built_in().values() if entry.pretrained]
    assert sources and all(len(one.revision) == 40 and one.licence and one.trained_on for one in sources)


def test_merge_keys_cannot_multiply(tmp_path):
    lines = [f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}" for n in range(12)]
    (tmp_path / "a.yaml").write_text("\n".join(["a0: &a0 {x: 1}", *lines]))
    with pytest.raises(UserError, match="50,000 values"):
        config.load(tmp_path / "a.yaml", {})


def test_arrays_that_inflate_are_refused_unread(tmp_path, monkeypatch):
    from scipy.io import savemat

    images, labels = np.zeros((64, 128, 128), np.uint8), np.arange(64) % 2
    np.savez_compressed(tmp_path / "a.npz", x=images, y=labels)
    savemat(tmp_path / "a.mat", {"X": images.T, "y": labels}, do_compression=True)
    (tmp_path / "images-idx3-ubyte.gz").write_bytes(gzip.compress(struct.pack(">4I", 0x803, *images.shape)))
    (tmp_path / "labels-idx1-ubyte").touch()
    for module, name, value, cause in [
        (memory, "available", lambda: 1 << 19, "memory that is free"),
        (readers, "MAX_INFLATED", 1 << 19, "100 times its size"),
    ]:
        monkeypatch.setattr(module, name, value)
        for source in (tmp_path / "a.npz", tmp_path / "a.mat", tmp_path):
            with pytest.raises(UserError, match=cause):
                readers.read(source)


def test_a_huge_manifest_is_refused_by_its_size(tmp_path, monkeypatch):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(1 << 30)
    assert "512 MiB" in command("inspect", tmp_path / "a.csv").stderr
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2 << 20))
    monkeypatch.setattr(sheets, "MAX_BYTES", 1 << 20)
    with pytest.raises(UserError, match="over the limit"):
        next(sheets.readings(tmp_path / "a.xlsx"))


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    name = "\x1b]0;title\x07\x9b2J\r"
    write_folders(tmp_path, shapes(30)[0], [name, "b", "c"] * 10)
    (tmp_path / name / f"{name}.png").touch()
    for arguments in ([], ["--set", "data.max_unreadable=0"]):
        done = command("inspect", tmp_path, *arguments)
        assert "\\x1b]0;title\\x07\\x9b2J\\r" in done.stderr and not set("\x1b\x07\x9b") & set(
            done.stdout + done.stderr
        )
