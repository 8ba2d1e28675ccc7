"""The contract that every preprocessing and feature primitive keeps, and known answers for the intricate ones."""

import ast
import random
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from gpnas.registry import built_in

# scikit-image 0.26 sets the shape of an array in place, which numpy 2.5 deprecates.
pytestmark = pytest.mark.filterwarnings("error", "ignore:Setting the shape:DeprecationWarning:skimage")

STEPS = {name: step for name, step in built_in().items() if step.kind in ("preprocessing", "feature")}
SHAPES = {
    "image": [(32, 32, 3), (28, 28, 1), (8, 8, 1), (13, 22, 2), (17, 9, 6), (2, 3, 3), (1, 1, 1), (1, 7, 4), (4, 1, 1)],
    "vector": [(40,), (3,), (1,)],
}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def smooth(*shape, seed=0):
    return cv2.GaussianBlur(noise(*shape, seed=seed), (0, 0), 1.5).reshape(shape)


def defaults(step):
    return {gene.name: gene.default for gene in step.genes}


def gene_settings(step):
    """The defaults, both extremes, two random draws, and every choice at least once."""
    options = {
        gene.name: gene.choices or (gene.kind(gene.bounds.low), gene.kind(gene.bounds.high)) for gene in step.genes
    }
    random.seed(step.name)
    settings = [defaults(step), *({gene.name: gene.draw() for gene in step.genes} for _ in range(2))]
    for index in range(-1, max(map(len, options.values()), default=0)):
        settings.append({name: values[min(index, len(values) - 1)] for name, values in options.items()})
    return list({tuple(genes.values()): genes for genes in settings}.values())


def fitted(step, examples, genes, labels=None):
    if step.fit is None:
        return genes
    examples = np.array(examples)
    examples.flags.writeable = False
    state = step.fit(examples, np.arange(len(examples)) % 3 if labels is None else labels, **genes)
    assert all(type(array) is np.ndarray and np.isfinite(array).all() for array in state.values())
    assert sum(array.nbytes for array in state.values()) < 500_000
    return {"state": state, **genes}


def run(name, *inputs, examples=None, labels=None, **genes):
    step = STEPS[name]
    return step.function(*inputs, **fitted(step, examples, defaults(step) | genes, labels))


def checked(step, inputs, arguments):
    before = [array.copy() for array in inputs]
    output = step.function(*inputs, **arguments)
    assert output.dtype == np.float32
    assert output.ndim == (3 if step.output == "image" else 1)
    assert output.size > 0
    assert np.isfinite(output).all()
    # OpenCV does not always honour the read-only flag.
    assert all(map(np.array_equal, inputs, before, strict=True))
    return output


def contents(shape):
    wild = (noise(*shape, 2) * 60 - 30)[::-1, ..., 0]
    arrays = [noise(*shape), wild, *(np.full(shape, value, np.float32) for value in (0, 0.3, 1))]
    for array in arrays:
        array.flags.writeable = False
    return arrays


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_contract(step):
    shapes = SHAPES[step.inputs[0]]
    for turn, genes in enumerate(gene_settings(step)):
        for index, shape in enumerate(shapes):
            arrays = contents(shape)
            others = [contents(shapes[(index + turn) % len(shapes)])] * (len(step.inputs) - 1)
            fits = [fitted(step, [noise(*shape, seed=seed) for seed in range(9)], genes)]
            if step.fit and turn == 0:
                fits += [fitted(step, [arrays[3]] * 4, genes), fitted(step, arrays, genes, np.zeros(5, int))]
            cases = list(zip(arrays, *others, strict=True))
            outputs = [checked(step, inputs, arguments) for arguments in fits for inputs in cases]
            assert len({output.shape for output in outputs}) == 1, (genes, shape)
            assert np.abs(outputs[0]).max() < 30, (genes, shape)
            assert np.array_equal(outputs[0], step.function(*cases[0], **fits[0])), (genes, shape)


@pytest.mark.parametrize(
    "step", [step for step in STEPS.values() if step.inputs[0] == "image"], ids=lambda step: step.name
)
def test_large_and_deep_images(step):
    for shape in ((224, 224, 3), (12, 12, 64)):
        images = [smooth(*shape, seed=seed) for seed in range(4 if step.fit else len(step.inputs))]
        output = checked(step, images[: len(step.inputs)], fitted(step, images, defaults(step)))
        assert output.shape[-1] <= (66 if step.output == "image" else 4096)


@pytest.mark.parametrize("step", [step for step in STEPS.values() if step.fit], ids=lambda step: step.name)
def test_fitting_repeats(step):
    examples = [noise(*SHAPES[step.inputs[0]][0], seed=seed) for seed in range(8)]
    first, second = (fitted(step, examples, defaults(step))["state"] for _ in range(2))
    assert all(np.array_equal(first[key], second[key]) for key in first)


def test_random_chains_stay_finite():
    random.seed(0)
    filters = [step for step in STEPS.values() if step.output == "image"]
    features = [step for step in STEPS.values() if step.output == "vector" and step.inputs == ("image",)]
    for _ in range(150):
        images = originals = [noise(16, 20, 3, seed=seed) for seed in range(3)] + [np.zeros((16, 20, 3), np.float32)]
        for step in [*random.choices(filters, k=6), random.choice(features)]:
            arguments = fitted(step, images, {gene.name: gene.draw() for gene in step.genes})
            images = [
                checked(step, pair[: len(step.inputs)], arguments) for pair in zip(images, originals, strict=True)
            ]
            assert len({image.shape for image in images}) == 1, step.name


def test_declarations():
    assert len(STEPS) >= 125
    assert not set(built_in()) & {step.family for step in STEPS.values()}
    for step in STEPS.values():
        assert step.summary and step.cost > 0 and step.weight > 0, step.name
        for gene in step.genes:
            assert type(gene.default) is gene.kind, (step.name, gene.name)
            assert gene.default in gene.choices or gene.clamp(gene.default) == gene.default, (step.name, gene.name)


def test_modules_use_only_the_decorator_and_types():
    allowed = {"primitive", "Image", "Vector", "State", "Range"}
    paths = {Path(step.function.__code__.co_filename) for step in STEPS.values()}
    folder = next(iter(paths)).parent
    for path in [*paths, folder / "_pixels.py", folder / "_kernels.py"]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                ours = [alias.name for alias in node.names if alias.name.startswith("gpnas")]
                assert not ours or (ours == ["gpnas"] and path in paths), path.name
            elif isinstance(node, ast.ImportFrom) and node.level:
                assert node.level == 1 and {alias.name for alias in node.names} <= {"_pixels", "_kernels"}, path.name
            elif isinstance(node, ast.ImportFrom):
                assert not node.module.startswith("gpnas"), path.name
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "gpnas":
                assert node.attr in allowed, path.name


def test_loading_imports_nothing_heavy():
    code = "import sys, gpnas.registry; gpnas.registry.built_in(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy", "skimage", "sklearn", "pywt", "keras"} & set(loaded)


def test_cosine_window_is_the_papers():
    row = run("cosine_window", np.ones((3, 5, 1), np.float32))[0, :, 0]
    assert row == pytest.approx([0, 0.70711, 1, 0.70711, 0], abs=1e-5)


def test_stack_channels_resamples_the_second_image():
    first = noise(8, 6, 3)
    stacked = run("stack_channels", first, np.full((3, 3, 1), 0.25, np.float32))
    assert np.array_equal(stacked[..., :3], first)
    assert stacked[..., 3] == pytest.approx(0.25)


def test_haralick_agrees_with_scikit_image():
    from skimage.feature import graycomatrix, graycoprops

    levels = (run("equalise", smooth(30, 40, 1)) * 15.99).astype(np.uint8)
    matrices = graycomatrix(levels[..., 0], [1], np.arange(4) * np.pi / 4, 16, symmetric=True, normed=True)
    ours = run("haralick", ((levels * 16.0 + 8) / 255).astype(np.float32), levels=16)
    for index, name, scale in [(0, "ASM", 1), (1, "contrast", 4), (2, "correlation", 1), (4, "homogeneity", 1)]:
        assert ours[index] * scale == pytest.approx(graycoprops(matrices, name).mean(), rel=1e-5)


def test_haralick_of_a_chessboard():
    # Along the axes every pair is (0, 7); along the diagonals half are (0, 0) and half (7, 7).
    board = (np.indices((9, 9)).sum(axis=0) % 2).astype(np.float32)[..., None]
    expected = [0.5, 24.5, 0, 12.25 / 4, 0.51, 7 / 8, 24.5 / 16, 0.5 / 3, 1 / 6, 0, 0, -1, (1 - np.exp(-2)) ** 0.5]
    assert run("haralick", board, levels=8) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("axis", "direction"), [(1, 0), (0, 3)])
def test_hog_finds_the_direction_of_a_ramp(axis, direction):
    ramp = (np.indices((32, 32))[axis] / 32).astype(np.float32)[..., None]
    votes = run("hog", ramp, bins=6).reshape(-1, 6).sum(axis=0)
    assert votes[direction] > 0.99 * votes.sum()


@pytest.mark.parametrize("name", ["hu_moments", "zernike_moments", "lbp_histogram", "radial_profile", "haralick"])
def test_invariance_to_a_quarter_turn(name):
    image = smooth(32, 32, 1) ** 3
    assert run(name, np.rot90(image)) == pytest.approx(run(name, image), abs=1e-3)
    assert run(name, noise(32, 32, 1)) != pytest.approx(run(name, image), abs=1e-3)


def test_gabor_bank_answers_to_its_own_direction():
    stripes = np.tile(np.sin(np.arange(32, dtype=np.float32) * np.pi / 2), (32, 1))[..., None]
    energy = run("gabor_bank", stripes, wavelength=4.0).mean(axis=(0, 1))
    assert energy[0] > 5 * energy[1:].max()


def test_signal_filters_agree_with_scipy():
    from scipy import signal

    image = noise(20, 24, 1)
    expected = signal.savgol_filter(
        signal.savgol_filter(image, 7, 2, axis=0, mode="mirror"), 7, 2, axis=1, mode="mirror"
    )
    assert run("savitzky_golay", image) == pytest.approx(expected, abs=1e-5)
    # SciPy pads with zeros, so the two agree where the border is zero.
    framed = np.pad(image[..., 0], 3)
    with np.errstate(all="ignore"):
        expected = signal.wiener(framed.astype(float), 3)
    assert run("wiener", framed[..., None])[3:-3, 3:-3, 0] == pytest.approx(expected[3:-3, 3:-3], abs=1e-4)


def test_thresholds_agree_with_scikit_image():
    from skimage import filters

    image = run("equalise", smooth(30, 30, 1))
    plane = image[..., 0]
    assert np.array_equal(run("sauvola", image)[..., 0], plane > filters.threshold_sauvola(plane, 15, 0.2, 0.5))
    assert np.array_equal(
        run("hysteresis", image, low=0.55, gap=0.3)[..., 0], filters.apply_hysteresis_threshold(plane, 0.55, 0.85)
    )


def test_contour_masks_tell_a_square_from_a_bar():
    square, bar = np.zeros((2, 32, 32, 1), np.float32)
    square[4:16, 4:16], bar[24:26, 0:28] = 1, 1
    assert np.array_equal(run("contour_mask", square + bar, measure="aspect", level=0.5), square)
    assert np.array_equal(run("contour_mask", square + bar, measure="aspect", level=0.5, above=False), bar)
    assert np.array_equal(run("largest_objects", square + bar), square)
    assert np.array_equal(run("clear_border", square + bar), square)


@pytest.mark.parametrize("name", ["deskew", "align_axis"])
def test_straightening(name):
    stroke = cv2.line(np.zeros((33, 33, 1), np.float32), (11, 6), (21, 26), 1, 3)
    assert abs(cv2.moments(run(name, stroke))["mu11"]) < 0.05 * cv2.moments(stroke)["mu11"]


def test_detrend_removes_a_plane():
    y, x = np.indices((9, 14), np.float32)
    assert run("detrend", (0.1 * x - 0.05 * y + 1)[..., None]) == pytest.approx(0, abs=1e-5)


def test_standardise_uses_training_statistics():
    images = noise(10, 8, 8, 3) * np.float32([1, 5, 0.1]) + 2
    outputs = np.array([run("standardise", image, examples=images) for image in images])
    assert outputs.mean(axis=(0, 1, 2)) == pytest.approx(0, abs=1e-3)
    assert outputs.std(axis=(0, 1, 2)) == pytest.approx(1, abs=1e-3)


def test_zca_decorrelates_neighbours():
    def correlation(image):
        return np.corrcoef(image[:, 1:].ravel(), image[:, :-1].ravel())[0, 1]

    images = [smooth(64, 64, 1, seed=seed) + 0.05 * noise(64, 64, 1, seed=seed + 9) for seed in range(9)]
    white = run("zca", images[0], examples=images[1:], size=7, floor=0.001)
    assert correlation(images[0]) > 0.8
    assert abs(correlation(white)) < 0.1
    assert white.std() == pytest.approx(1, abs=0.15)


def test_pca_agrees_with_scikit_learn_and_pads():
    from sklearn.decomposition import PCA

    vectors = noise(6, 20)
    reference = PCA(5).fit_transform(vectors)
    ours = run("pca", vectors[0], examples=vectors, count=8, whiten=False)
    assert np.abs(ours[:5]) == pytest.approx(np.abs(reference[0]) / reference[:, 0].std(), abs=1e-4)
    assert not ours[5:].any()


def test_feature_selection_agrees_with_scikit_learn():
    from sklearn.feature_selection import SelectKBest

    vectors, labels = noise(30, 20), np.arange(30) % 3
    expected = SelectKBest(k=5).fit_transform(vectors, labels)[0]
    assert np.array_equal(run("select_features", vectors[0], examples=vectors, labels=labels), expected)


def test_discriminants_separate_classes():
    labels = np.arange(80) % 2
    vectors = noise(80, 6)
    vectors[:, 2] += 2 * labels
    outputs = np.array([run("discriminants", row, examples=vectors[:60], labels=labels[:60]) for row in vectors[60:]])
    assert abs(np.corrcoef(outputs[:, 0], labels[60:])[0, 1]) > 0.9
    assert not outputs[:, 1:].any()
