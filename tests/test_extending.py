"""Users' own primitives in real runs, and the examples."""

import json
import os
import shutil
import subprocess
import sys
from textwrap import dedent

import pytest
from support import QUICK, QUICK_FLAGS, ROOT, TINY, command, journal, shapes

import gpnas
from gpnas.run.directory import Result

HEAD = "import os, time\nimport numpy as np\nimport gpnas\n"


def plugin(folder, text):
    (folder / "own.py").write_text(HEAD + dedent(text))
    return [str(folder / "own.py")]


def test_every_kind_of_plug_in_works_in_workers_on_resume_and_in_predict(folders, tmp_path):
    import numpy as np
    from safetensors.numpy import save_file

    save_file(
        {"kernel": np.random.default_rng(0).normal(size=(3, 3, 3, 6)).astype("f")}, tmp_path / "edges.safetensors"
    )
    own = plugin(
        tmp_path,
        f"""
        from deap import gp

        @gpnas.primitive(pretrained=gpnas.Pretrained({str(tmp_path / "edges.safetensors")!r}, stages=1, min_size=8))
        def edges(x, stage, weights, trainable):
            import keras
            conv = keras.layers.Conv2D(6, 3, activation="relu", use_bias=False, trainable=trainable)
            y = conv(x)
            conv.set_weights([weights["kernel"]])
            return y

        @gpnas.objective
        def doubt(outcome):
            return 1 - outcome.probabilities.max(axis=1).mean()

        @gpnas.mutation(rate=1.0)
        def redraw(tree, pset):
            return gp.mutEphemeral(tree, "one")
        """,
    )
    examples = [shutil.copy(ROOT / "examples" / name, tmp_path) for name in ("custom_filter.py", "custom_layer.py")]
    tree = "learner(retinex(image, 5.0), global_max_pool(gated_conv(edges(data, 1, 12, 0), 8)))"
    settings = {
        "gp": {"seeds": [tree], "initial": 2, "mating": 0},
        "objectives": ["error", "doubt"],
        "backbones": ["edges"],
    }
    run = gpnas.search(
        folders, trials=1, plugins=own + examples, out=tmp_path / "run", **{**QUICK, **settings}
    ).directory
    moved = shutil.copytree(run, tmp_path / "moved")
    for path in own + examples:
        os.remove(path)
    assert command("resume", run, "--trials", 3).returncode == 0
    (child,) = [one for one in journal(run) if one["origin"] == "evolved" and one["rung"] == 0]
    assert "redraw" in child["operators"] and 0 < Result.read(run).best.validation["doubt"] < 1

    stranger = {**os.environ, "XDG_DATA_HOME": str(tmp_path / "stranger")}
    refused = command("predict", moved, folders, env=stranger)
    assert refused.returncode == 2 and "--trust" in refused.stderr and not refused.stdout
    assert json.loads(command("evaluate", moved, folders, "--json", "--trust", env=stranger).stdout)["accuracy"] > 0.8


def test_the_hand_written_loop_and_its_own_primitive(folders, tmp_path):
    """The example has no `__main__` guard, and defines a primitive that workers and `predict` need."""
    script = [sys.executable, ROOT / "examples/deap_loop.py", folders, "1"]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (run,) = (tmp_path / "runs").iterdir()
    assert any("tone_curve(" in one["expression"] and not one["error"] for one in journal(run))
    assert len(command("predict", run, folders).stdout.splitlines()) == 181


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def bad(image): return image", "annotate its result"),
        ("def bad(image: gpnas.Image, level: float) -> gpnas.Image: return image", "'level' needs values"),
        ("def bad(image: gpnas.Image) -> gpnas.Image: return 1 / 0", "ZeroDivisionError"),
        ("def bad(image: gpnas.Image) -> gpnas.Image: return image * np.nan", "not finite"),
        ("def bad(image: gpnas.Image) -> gpnas.Vector: return image", "no vector"),
        ("def bad(image: gpnas.Image) -> gpnas.Image: pass", "NoneType"),
    ],
)
def test_a_faulty_step_is_named_at_start_up(search, fake, tmp_path, source, cause):
    with pytest.raises(gpnas.UserError) as error:
        search(trials=3, plugins=plugin(tmp_path, f"@gpnas.primitive\n{source}"))
    assert "'bad'" in str(error.value) and cause in str(error.value) and not fake.jobs


def test_a_faulty_mutation_is_named_at_start_up(search, fake, tmp_path):
    with pytest.raises(gpnas.UserError, match="'bad' is faulty"):
        search(trials=3, plugins=plugin(tmp_path, "@gpnas.mutation\ndef bad(tree, pset): return tree"))
    assert not fake.jobs


def test_a_faulty_layer_is_named_at_start_up(folders, tmp_path):
    own = plugin(tmp_path, "@gpnas.primitive\ndef bad(x: gpnas.Tensor) -> gpnas.Tensor: return x.nothing")
    done = command("run", "--data", folders, "--workers", 1, *QUICK_FLAGS, "--set", f"plugins={own}", cwd=tmp_path)
    assert done.returncode == 2 and "'bad' is faulty" in done.stderr and "nothing" in done.stderr


def test_a_step_that_kills_its_worker_or_is_too_slow_fails_only_its_own_trial(tmp_path):
    own = plugin(
        tmp_path,
        """
        def real(image):  # the start-up check uses noise
            return np.allclose(image * 255, np.rint(image * 255), atol=1e-3)

        @gpnas.primitive(weight=0)
        def crash(image: gpnas.Image) -> gpnas.Image:
            return os._exit(9) if real(image) else image

        @gpnas.primitive(weight=0)
        def crawl(image: gpnas.Image) -> gpnas.Image:
            time.sleep(real(image))
            return image
        """,
    )
    seeds = [TINY.replace("image", f"{step}(image)") for step in ("crash", "crawl")]
    settings = {"gp": {"seeds": [*seeds, TINY]}, "plugins": own, "out": tmp_path / "run", **QUICK}
    result = gpnas.search(shapes(), time="10m", trials=3, **settings)
    errors = sorted(one["error"] for one in journal(result.directory) if one["error"])
    assert ["worker died" in errors[0], "timed out" in errors[1], len(errors)] == [True, True, 2]
    assert result.best.test["accuracy"] > 0.8
