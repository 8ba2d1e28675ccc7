"""Settings, and the command's answer to a user's mistakes."""

import json
import subprocess
import sys

import pytest
from support import TINY

from gpnas import config
from gpnas.cli import main


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("5m", 300), ("1h30m", 5400), ("2.5 min", 150), (45, 45), ("45", 45)]
)
def test_durations(text, seconds):
    assert config.load(None, {"time": text}).seconds == seconds


def test_the_budget_defaults_to_ten_minutes_and_trials_alone_stop_the_clock():
    assert config.load(None, {}).seconds == 600 and config.load("digits", {"trials": 3}).seconds is None


def test_paths_are_relative_to_the_config_or_to_the_current_directory(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/own.txt").write_text(TINY)
    text = "data: photos\r\nplugins: [a.py, b.c]\r\ngp: {seeds: [default, own.txt]}\r\ntraining: {min_delta: 1e-2}\r\n"
    (tmp_path / "in/run.yaml").write_bytes(text.encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)
    settings = config.load("in/run.yaml", {"weights": "nets", "data.max_side": 64})
    assert (settings.data.path, settings.data.max_side) == (str(tmp_path / "in/photos"), 64)
    assert settings.plugins == [str(tmp_path / "in/a.py"), "b.c"] and settings.weights == str(tmp_path / "nets")
    assert settings.gp.seeds == ["default", TINY + "\n"] and settings.training.min_delta == 0.01
    (tmp_path / "resolved.yaml").write_text(config.dump(settings))
    assert config.load("resolved.yaml", {}) == settings


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "limits.paramters=5"], "'limits.paramters' (did you mean 'parameters'?)"),
        (["--set", "limits.parameters=lots"], "limits.parameters cannot be 'lots'"),
        (["--set", "limits"], "dotted.key=value"),
        (["--set", "gp.rates.crosover=1"], "crosover"),
        (["--set", "objectives=[speed]"], "speed"),
        (["--set", "preprocessing=[clahee]"], "clahee"),
        (["--set", "backbones=[alexnet]"], "alexnet"),
        (
            [
                "--set",
                "backbones=[",
            ],
            "not valid YAML",
        ),
        (["--set", "plugins=[absent.py]"], "absent.py"),
        (["--set", "gp.seeds=[absent.txt]"], "absent.txt"),
        (["--set", "gp.seeds=['learner(image, covn(data))']"], "covn"),
        (["--set", "gp.seeds=['learner(image, conv(dense(data)))']"], "conv cannot take shape (64,)"),
        (["--set", "backend=mxnet"], "mxnet"),
        (["--time", "soon"], "soon"),
        (["--trials", "0"], "trials"),
        (["--method", "gpp"], "gpp"),
        (["--data", "absent"], "absent"),
        (["absent.yaml"], "absent.yaml"),
    ],
)
def test_a_mistake_exits_with_2_and_its_cause_before_any_training(fake, folders, tmp_path, capsys, arguments, cause):
    assert (
        main(["run", "--data", str(folders), "--out", str(tmp_path / "run"), "--set", "backbones=[]", *arguments]) == 2
    )
    printed = capsys.readouterr()
    assert cause in printed.err and not printed.out and not fake.jobs and not (tmp_path / "run").exists()


@pytest.mark.parametrize("arguments", [["show"], ["resume"], ["predict", "."], ["evaluate", "."]])
def test_a_folder_that_is_no_run_is_named(tmp_path, capsys, arguments):
    assert main([arguments[0], str(tmp_path), *arguments[1:]]) == 2
    assert "not a run directory" in capsys.readouterr().err


def test_primitives_lists_every_kind(capsys):
    assert main(["primitives", "--json"]) == 0
    kinds = {row["name"]: row["kind"] for row in json.loads(capsys.readouterr().out)}
    assert [kinds[name] for name in ("clahe", "hog", "conv", "resnet18")] == [
        "preprocessing",
        "feature",
        "layer",
        "backbone",
    ]


@pytest.mark.parametrize(("module", "heavy"), [("gpnas.cli", "numpy"), ("gpnas.api", "keras")])
def test_imports_stay_light(module, heavy):
    subprocess.run([sys.executable, "-c", f"import sys, {module}; assert {heavy!r} not in sys.modules"], check=True)
