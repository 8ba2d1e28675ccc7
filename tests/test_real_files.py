"""Images, manifests and configs as people have them, and `gpnas inspect`."""

import json
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image
from support import command, shapes, write_folders

from gpnas import config
from gpnas.cli import main
from gpnas.data import images, scanning
from gpnas.data.dataset import prepare, read
from gpnas.data.decoding import decode
from gpnas.data.image_files import find_images
from gpnas.data.settings import DataSettings
from gpnas.errors import UserError
from gpnas.tasks.classification import TASK as CLASSIFICATION

RAMP = np.dstack([*np.meshgrid(np.arange(0, 240, 10), np.arange(0, 160, 10)), np.full((16, 24), 90)]).astype(np.uint8)


@pytest.fixture
def load(tmp_path_factory):
    def load(source, **settings):
        options = CLASSIFICATION, DataSettings(cross_validate_below=0, **settings), 0
        return prepare(read(source, *options), *options, tmp_path_factory.mktemp("data"))

    return load


@pytest.fixture
def inspect(capsys):
    def inspect(*arguments):
        assert main(["inspect", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return inspect


@pytest.mark.parametrize(
    "case",
    ["RGB.JPG", "CMYK.jpeg", "CMYK.tif", "RGBA.png", "RGBA.webp", "P.gif", "P.png", "RGB.bmp", "RGB.ppm", "L.pgm"],
)
def test_a_format_gives_the_picture(tmp_path, case):
    mode = case.partition(".")[0]
    picture = Image.fromarray(RAMP).convert(mode, palette=Image.Palette.ADAPTIVE)
    picture.save(tmp_path / f"größe 画像 {case}", quality=98)
    (path,) = find_images(tmp_path)
    expected = np.atleast_3d(picture) if mode == "L" else RAMP
    assert np.abs(decode(path).astype(int) - expected).mean() < 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_turned_photo_is_read_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save(tmp_path / f"turned.{suffix}", exif=exif, quality=98)
    assert np.abs(decode(tmp_path / f"turned.{suffix}").astype(int) - RAMP).mean() < 3


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("gain", "offset"), [(16, 3), (257, 0), (2, 30_000)])
def test_deep_images_keep_their_contrast_in_training_and_after(load, tmp_path, suffix, channels, gain, offset):
    stack, labels = shapes(18)
    for number, label in enumerate(labels):
        (tmp_path / label).mkdir(exist_ok=True)
        cv2.imwrite(tmp_path / label / f"{number}.{suffix}", stack[number, ..., :channels] * np.uint16(gain) + offset)
    data = load(tmp_path)
    seen = data.images("train", 0, 99)
    assert np.ptp(seen) > 0.9 and len(np.unique(seen)) > 100
    again = np.concatenate([data.format.conform(one) for one in images.read_blocks(find_images(tmp_path), 224)])
    assert {image.tobytes() for image in seen} <= {image.tobytes() for image in again}


def test_negative_values_in_a_tiff_are_kept(tmp_path):
    cv2.imwrite(tmp_path / "scan.tif", np.array([[-1000, 0, 3000]], np.int16))
    assert decode(tmp_path / "scan.tif").ravel().tolist() == [-1000, 0, 3000]


def test_litter_is_ignored_and_a_circle_of_links_is_walked_once(inspect, tmp_path):
    for seed, split in enumerate(("Train", "valid", "test")):
        write_folders(tmp_path / split, *shapes(9, seed=seed))
    for litter in (".DS_Store", "Train/blob/Thumbs.db", "__MACOSX/Train/a.png", "Train/.ipynb_checkpoints/a.png"):
        (tmp_path / litter).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / litter).write_text("litter")
    (tmp_path / "Train/blob/again").symlink_to(tmp_path / "Train/blob")
    facts = inspect(tmp_path)
    assert facts["classes"] == {"across": 9, "blob": 9, "down": 9} and not facts["warnings"]
    assert all(split["given"] for split in facts["splits"].values())


def test_unreadable_files_are_named_and_skipped_up_to_a_share(load, tmp_path, caplog):
    clean = load(write_folders(tmp_path, *shapes(30)))
    whole = (tmp_path / "blob/0001.png").read_bytes()
    for name, content in (("blob/0002-cut.png", whole[:200]), ("across/empty.jpg", b""), ("down/phone.HEIC", b"ftyp")):
        (tmp_path / name).write_bytes(content)
    data = load(tmp_path)
    assert data.fingerprint == clean.fingerprint
    assert all(name in caplog.text and name in data.warnings[0] for name in ("0002-cut", "empty.jpg", "phone.HEIC"))
    (tmp_path / "down/fourth.png").touch()
    with pytest.raises(UserError, match=r"more than 10%.*empty\.jpg"):
        load(tmp_path)


def test_a_huge_image_is_refused_by_its_header(tmp_path):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    for side in (9_000, 90_000):
        header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
        (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
        with pytest.raises(UserError, match="80,000,000 pixels"):
            decode(tmp_path / "huge.png")


def test_decoded_files_may_be_kept_privately_until_they_change(load, tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "KEPT_TOGETHER", 10)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root, decoded = write_folders(tmp_path / "data", *shapes(30)), []
    Image.fromarray(RAMP).save(root / "across/0003.png")
    first = load(root, cache_gib=1)
    monkeypatch.setattr(images, "decode", lambda path, side: decoded.append(path) or decode(path, side))
    assert load(root, cache_gib=1).fingerprint == first.fingerprint and not decoded
    Image.fromarray(RAMP[::-1]).save(root / "across/0003.png")
    assert load(root, cache_gib=1).fingerprint != first.fingerprint and len(decoded) == 10
    assert (tmp_path / "cache/gpnas/images").stat().st_mode & 0o077 == 0


def test_inspect_shows_the_faults_and_loads_no_back_end(tmp_path):
    stack, labels = shapes(30)
    write_folders(tmp_path, [*stack, stack[0], shapes(1, seed=1)[0][0]], [*labels, "blob", "lonely"])
    (tmp_path / "nothing").mkdir()
    (tmp_path / "down/bad.jpg").touch()
    Image.fromarray(RAMP).save(tmp_path / "stray.png")
    script = "import sys, gpnas.cli; gpnas.cli.main(); assert not {'keras', 'tensorflow'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "inspect", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = ["32 images in 4 classes", "12x12 (32)", "0000.png = ", "bad.jpg", "nothing is empty", "stray.png"]
    assert [text for text in [*expected, "lonely has one image", "would be refused"] if text not in done.stdout] == []
    refused = command("run", "--data", tmp_path, "--set", "backbones=[]", "--out", tmp_path / ".run")
    assert refused.returncode == 2 and "lonely has 1" in refused.stderr


def test_a_manifest_as_a_spreadsheet_saves_it(inspect, tmp_path):
    write_folders(tmp_path, *shapes(18))
    paths = [path.removeprefix(f"{tmp_path}/").replace("/", "\\") for path in find_images(tmp_path)]
    rows = [f"{path};{['007', 'NA', '=1+1'][at % 3]};p{at // 3}" for at, path in enumerate(paths)]
    (tmp_path / "list.CSV").write_text(
        "\r\n".join(["Our images;;", "", "PATH;Label;Patient", *rows, ";;"]), "utf-8-sig"
    )
    facts = inspect(tmp_path / "list.CSV")
    assert (facts["classes"], facts["groups"]) == ({"007": 6, "=1+1": 6, "NA": 6}, 6)
    (tmp_path / "slip.csv").write_text("path,label\na.png,tumour\nb.png,normal\nc.png,Tumour\n")
    with pytest.raises(UserError, match=r"line 4.*'Tumour'.*'tumour'"):
        read(tmp_path / "slip.csv", CLASSIFICATION, DataSettings(), 0)


def test_a_config_as_windows_saves_it(tmp_path):
    (tmp_path / "a.yaml").write_text("data: photos\r\ntraining:\r\n  weight_decay: 1e-3\r\n", "utf-8-sig")
    settings = config.load(tmp_path / "a.yaml", {})
    assert (settings.data.path, settings.training.weight_decay) == (str(tmp_path / "photos"), 0.001)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * (1 << 21), "1 MiB"),
        ("exclude: &a [*a]", "values"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "values"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
    ids=["long", "circular", "multiplying", "code"],
)
def test_a_hostile_config_is_refused(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=cause):
        config.load(tmp_path / "a.yaml", {})


def test_a_pickle_in_an_npz_is_refused(load, tmp_path):
    np.savez(tmp_path / "data.npz", x=shapes()[0], y=shapes()[1].astype(object))
    with pytest.raises(UserError, match="pickle"):
        load(tmp_path / "data.npz")
