"""Stain normalisation and separation, on tiles painted with known stains and on real ones."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from gpnas.registry import built_in

pytestmark = pytest.mark.filterwarnings("error")

PCAM = Path(__file__).parents[2] / "shared" / "data" / "pcam"
REFERENCE = np.array([[0.65, 0.70, 0.29], [0.20, 0.90, 0.39]])
OTHER = np.array([[0.52, 0.76, 0.39], [0.26, 0.80, 0.54]])


def amounts(seed=0):
    """A third each of pure haematoxylin, pure eosin and mixtures."""
    random = np.random.default_rng(seed)
    field = random.uniform(0.9, 1.5, (48, 48, 2))
    field[:16, :, 1] = field[16:32, :, 0] = 0
    field[32:] /= 2
    return field


def paint(field, stains):
    density = field @ (stains / np.linalg.norm(stains, axis=1, keepdims=True))
    return ((256 * np.exp(-density) - 1) / 255).astype(np.float32)


def normaliser(name, examples, **genes):
    step = built_in()[name]
    state = step.fit(np.array(examples), np.zeros(len(examples), int), **genes)
    return lambda image: step.function(image, state=state, **genes)


def blanks():
    grain = np.random.default_rng(0).normal(0.93, 0.01, (48, 48, 3)).astype(np.float32)
    speck = grain.copy()
    speck[:3, :3] = paint(amounts(), OTHER)[:3, :3]
    return [grain, speck, *(np.full((48, 48, 3), level, np.float32) for level in (0, 0.5, 1))]


NORMALISERS = pytest.mark.parametrize(
    ("name", "genes"), [("macenko", {}), ("reinhard", {"tissue_only": True}), ("reinhard", {"tissue_only": False})]
)


def test_macenko_recovers_the_stains():
    state = built_in()["macenko"].fit(np.array([paint(amounts(seed), OTHER) for seed in range(4)]), np.zeros(4, int))
    assert pytest.approx(OTHER / np.linalg.norm(OTHER, axis=1, keepdims=True), abs=1e-3) == state["stains"].T


def test_macenko_repaints_with_the_training_stains():
    target, source = paint(amounts(), REFERENCE), paint(amounts() * [1.3, 0.8], OTHER)
    assert np.abs(source - target).mean() > 0.05
    assert normaliser("macenko", [target] * 4)(source) == pytest.approx(target, abs=0.006)


def test_reinhard_matches_the_training_statistics():
    from skimage.color import rgb2lab

    target = paint(amounts(), REFERENCE)
    result = normaliser("reinhard", [target] * 4, tissue_only=False)(paint(amounts(1) * 1.3, OTHER))
    for statistic in (np.mean, np.std):
        assert statistic(rgb2lab(result), (0, 1)) == pytest.approx(statistic(rgb2lab(target), (0, 1)), abs=0.5)


def test_reinhard_on_tissue_leaves_glass_clear():
    source = paint(amounts(1), OTHER)
    source[:, 24:] = 0.95
    result = normaliser("reinhard", [paint(amounts(), REFERENCE)] * 4, tissue_only=True)(source)
    assert result[:, 24:] == pytest.approx(0.95, abs=1e-3)
    assert np.abs(result - source)[:, :24].mean() > 0.02


@NORMALISERS
def test_blank_tiles_pass_unchanged(name, genes):
    normalise = normaliser(name, [paint(amounts(), REFERENCE)] * 4, **genes)
    assert all(np.array_equal(normalise(blank), blank) for blank in blanks())


@NORMALISERS
def test_blank_training_tiles_are_ignored(name, genes):
    target, source = paint(amounts(), REFERENCE), paint(amounts(1), OTHER)
    expected = normaliser(name, [target], **genes)(source)
    assert np.array_equal(normaliser(name, [target, *blanks()], **genes)(source), expected)
    assert np.array_equal(normaliser(name, blanks(), **genes)(source), source)


def test_deconvolution_recovers_the_amounts():
    image = paint(amounts(), np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]]))
    separate = built_in()["colour_deconvolution"].function
    assert separate(image) == pytest.approx(amounts(), abs=1e-4)
    assert separate(image, stains="eosin") == pytest.approx(amounts()[..., 1:], abs=1e-4)
    assert separate(image, stains="hed")[..., 2] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(("fill", "value"), [("black", 0), ("white", 1)])
def test_background_removal_keeps_tissue(fill, value):
    image = paint(amounts(), REFERENCE)
    image[:, 24:] = 0.9
    result = built_in()["remove_background"].function(image, fill=fill)
    assert np.array_equal(result[:, :24], image[:, :24])
    assert (result[:, 24:] == value).all()


@pytest.mark.skipif(not PCAM.is_dir(), reason="needs PatchCamelyon in ../shared/data/pcam")
@NORMALISERS
def test_real_tiles_grow_more_alike(name, genes):
    paths = sorted((PCAM / "train" / "tumour").glob("*.jpg"))[:80]
    tiles = np.array([cv2.imread(str(path))[..., ::-1] for path in paths], np.float32) / 255
    results = np.array(list(map(normaliser(name, tiles[:40], **genes), tiles[40:])))
    # Each method is judged on the pixels that it measures.
    measured = tiles[40:].mean(axis=3, keepdims=True) < 0.75 if genes.get("tissue_only") else True
    before, after = (batch.mean(axis=(1, 2), where=measured).std(axis=0).mean() for batch in (tiles[40:], results))
    assert after < 0.7 * before
