"""The command, with real workers and real training."""

import csv
import json
import os
import pty
import re
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image
from support import (
    FULL,
    QUICK,
    QUICK_FLAGS,
    TINY,
    command,
    drifting,
    ended,
    handwriting,
    journal,
    outcome,
    shapes,
    start,
    write_folders,
)

import gpnas
from gpnas import config
from gpnas.methods import METHODS


def search(folders, out, *more):
    return ["run", "--data", folders, "--trials", 9, "--workers", 2, "--out", out, *QUICK_FLAGS, *more]


@pytest.fixture(scope="module")
def finished(folders, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    done = command(*search(folders, out))
    assert done.returncode == 0, done.stderr
    return out, done


def test_run_reports_on_the_right_streams_and_show_agrees(finished):
    out, done = finished
    result = json.loads(command("show", out, "--json").stdout)
    assert result == json.loads((out / "result.json").read_text())
    assert (result["format"], result["trials"], result["failed"]) == (1, 9, 0) and result["best"] == result["front"][0]
    assert result["best"]["test"]["accuracy"] > 0.85
    assert command("show", out).stdout == done.stdout and result["best"]["expression"] in done.stdout
    assert all(line.startswith("[") for line in done.stderr.splitlines()) and "\x1b" not in done.stderr
    assert not (out / "cache").exists()


def test_predict_and_evaluate_on_new_images(finished, tmp_path):
    write_folders(tmp_path / "new", *shapes(30, side=24, seed=9))
    write_folders(tmp_path / "same", *shapes(30, seed=9))
    predicted = command("predict", finished[0], "same/", "new/blob/0001.png", cwd=tmp_path)
    rows = list(csv.DictReader(predicted.stdout.splitlines()))
    assert list(rows[0]) == ["path", "label", "confidence"] and not predicted.stderr
    assert [rows[0]["path"], rows[-1]["path"], len(rows)] == ["same/across/0000.png", "new/blob/0001.png", 31]
    accuracy = sum(row["path"].split("/")[1] == row["label"] for row in rows[:30]) / 30
    assert (
        json.loads(command("evaluate", finished[0], tmp_path / "same", "--json").stdout)["accuracy"] == accuracy > 0.85
    )


def test_every_model_on_the_front_loads_and_has_the_size_it_claims(finished):
    from gpnas.training.builder import count_parameters

    for member in json.loads((finished[0] / "result.json").read_text())["front"]:
        model = gpnas.load(finished[0], pick=member["id"][:8])
        assert count_parameters(model.network) == member["parameters"] and len(model.predict(shapes(5)[0])) == 5
    one = shapes(3, side=20)[0][0]
    assert len(model.predict(one)) == len(model.predict(one.transpose(2, 0, 1))) == 1
    with pytest.raises(gpnas.UserError, match="zzz"):
        gpnas.load(finished[0], pick="zzz")


def test_a_killed_run_leaves_no_worker_and_resumes_to_the_same_result(finished, folders, tmp_path):
    process = start(search(folders, tmp_path / "run"), tmp_path / "run", 4)
    workers = process.children()
    process.kill()
    process.communicate()
    assert workers and ended(workers)
    before = journal(tmp_path / "run")
    assert "gpnas resume" in command("show", tmp_path / "run").stdout
    assert command("resume", tmp_path / "run").returncode == 0
    assert journal(tmp_path / "run")[: len(before)] == before and outcome(tmp_path / "run") == outcome(finished[0])


def test_ctrl_c_on_a_terminal_leaves_usable_models(folders, tmp_path):
    screen, terminal = pty.openpty()
    arguments = ["run", "--data", folders, "--time", "1h", "--out", tmp_path / "run", *QUICK_FLAGS]
    with (tmp_path / "screen").open("wb") as file:
        reader = subprocess.Popen(["cat"], stdin=screen, stdout=file, stderr=subprocess.DEVNULL)
    options = {"stderr": terminal, "start_new_session": True, "env": {**os.environ, "TERM": "xterm"}}
    process = start(arguments, tmp_path / "run", 5, **options)
    os.killpg(process.pid, signal.SIGINT)
    assert "Interrupted" in process.communicate()[0] and process.returncode == 130
    for descriptor in (terminal, screen):
        os.close(descriptor)
    reader.wait()
    shown = (tmp_path / "screen").read_text()
    assert "of 60:00" in shown and re.search(r"learner|ridge_he", shown) and "Traceback" not in shown
    x, y = shapes(30, seed=4)
    assert (gpnas.load(tmp_path / "run").predict(x) == y).mean() > 0.6


def test_train_scores_the_saved_weights_on_the_users_own_test_split(tmp_path):
    for seed, split in enumerate(("train", "val", "test")):
        write_folders(tmp_path / "data" / split, *shapes(90 if split == "train" else 30, seed=seed))
    done = command("train", TINY, "--data", "data", *QUICK_FLAGS, "--set", "objectives=[error, latency]", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (run,) = (tmp_path / "runs").iterdir()
    (member,) = json.loads((run / "result.json").read_text())["front"]
    scores = gpnas.load(run).evaluate(tmp_path / "data")
    assert scores["confusion_matrix"] == member["test"]["confusion_matrix"] and scores.keys() >= member["test"].keys()
    assert scores["loss"] == pytest.approx(member["test"]["loss"], abs=1e-4)
    assert member["validation"]["latency"] > 0


@pytest.mark.parametrize("method", [name for name in METHODS if name != "gp"])
def test_the_other_methods(folders, tmp_path, method):
    flags = ["--set", "gp.initial=2", "--set", "data.cross_validate_below=3000", "--set", "evaluation.work=5"]
    done = command(*search(folders, tmp_path / "run", "--method", method, "--trials", 4, *flags))
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run/result.json").read_text())["best"]["estimate"]["images"] == 180
    images, labels = shapes(60, seed=4)
    assert (gpnas.load(tmp_path / "run").predict(images) == labels).mean() > 0.8


@pytest.mark.parametrize("method", ["sane", *["eosa", "morphism"] * FULL])
def test_a_task_that_only_preprocessing_can_solve(tmp_path, method):
    """The shapes are 20,000 times fainter than the differences in brightness between the images."""
    images, labels = shapes(900)
    images, labels = images[labels != "down"], labels[labels != "down"]  # augmentation may turn one bar into the other
    faint = np.random.default_rng(0).random((600, 1, 1, 1)) + images / 255 / 20_000
    settings = {**QUICK, "method": method, "trials": 30, f"{method}.preparing": 0.5, "progress": False}
    settings["evaluation.work"] = 8
    steps = ["gaussian_blur", "gamma", "standardise_image"]
    found = gpnas.search((faint, labels), preprocessing=steps, out=tmp_path / "run", **settings).best
    assert "standardise_image" in found.expression and found.test["accuracy"] > 0.85
    plain = [one for one in journal(tmp_path / "run") if "standardise_image" not in one["expression"]]
    assert len(plain) > 3 and max(one["validation"]["accuracy"] for one in plain) < 0.72


def test_patients_and_a_rare_class_from_file_names_to_evaluate(tmp_path):
    """One image in twenty is of the rare class, and only a little brighter, so ignoring it would score best."""
    rng, rare = np.random.default_rng(0), np.arange(2000) % 20 == 0
    images = (rng.normal(100 + 15 * rare, 10)[:, None, None] + rng.normal(0, 2, (2000, 8, 8))).astype(np.uint8)
    for number, image in enumerate(images):
        (folder := tmp_path / "data" / ("cancer" if rare[number] else "normal")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"case{number // 40}_{number}.png")
    flags = ["--data", "data", "--out", "run", "--set", r"data.group=^case(\d+)_", *QUICK_FLAGS]
    done = command("train", "learner(image, batch_norm(global_avg_pool(data)))", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["objectives"][0] == "balanced_error" and result["best"]["test"]["patients"] in (7, 8)
    scores = json.loads(command("evaluate", "run", "data", "--json", cwd=tmp_path).stdout)
    assert (scores["positive"], scores["patients"]) == ("cancer", result["best"]["test"]["patients"])
    assert min(scores["sensitivity"], scores["specificity"]) > 0.55 and scores["auc"] > 0.7
    text = command("evaluate", "run", "data", "--set", "data.group=^other", cwd=tmp_path)
    assert "as cancer" in text.stdout and "patients" not in text.stdout and "without patients" in text.stderr


@pytest.mark.skipif(not FULL, reason="slow")
def test_the_controller_resumes_after_a_kill(folders, tmp_path):
    flags = "--method=morphism", "--trials=20", "--set=morphism.controller=learned", "--set=evaluation.inherit=true"
    runs = [search(folders, tmp_path / name, *flags) for name in ("whole", "killed")]
    assert command(*runs[0]).returncode == 0
    process = start(runs[1], tmp_path / "killed", 17)
    process.kill()
    process.communicate()
    assert command("resume", tmp_path / "killed").returncode == 0
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")


def test_a_gan_learns_from_a_plain_folder_and_sample_writes_a_grid(tmp_path):
    write_folders(tmp_path, handwriting(600), ["photos"] * 600)
    flags = ["--method", "sane", "--set", "task=generation", "--set", "evaluation.work=25", "--trials", 2]
    done = command("run", "--data", "photos", "--out", "run", *flags, cwd=tmp_path)
    assert done.returncode == 0 and "frechet" in done.stdout, done.stderr
    result, trials = json.loads((tmp_path / "run/result.json").read_text()), journal(tmp_path / "run")
    first = min(one["validation"]["frechet"] for one in trials if one["origin"] == "seed" and not one["rung"])
    assert result["failed"] == 0 and result["best"]["validation"]["frechet"] < 0.7 * first
    assert command("sample", "run", "--out", "grid.png", "--count", 12, cwd=tmp_path).returncode == 0
    assert Image.open(tmp_path / "grid.png").size == (4 * 30, 3 * 30)
    assert "gpnas sample" in command("predict", "run", "photos", cwd=tmp_path).stderr


def test_a_frame_predictor_learns_from_folders_and_predict_writes_frames(tmp_path):
    for number, clip in enumerate(clips := drifting(60)):
        (tmp_path / f"clips/{number}").mkdir(parents=True)
        for at, frame in enumerate(clip, 8):
            Image.fromarray(frame).save(tmp_path / f"clips/{number}/frame{at}.png")
    flags = ["--method", "sane", "--set", "task=frame-prediction", "--set", "data.frames=3", "--trials", 3]
    done = command("run", "--data", "clips", "--out", "run", "--set", "evaluation.work=10", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    np.save(tmp_path / "new.npy", clips[:2, :3])
    predicted = command("predict", "run", "new.npy", "clips/5", "--out", "next", cwd=tmp_path)
    assert [row["frames"] for row in csv.DictReader(predicted.stdout.splitlines())] == [
        "next/new/0", "next/new/1", "next/5",
    ]  # fmt: skip
    frames = np.stack([Image.open(path) for path in sorted((tmp_path / "next/new/1").iterdir())])
    assert (
        np.abs(frames / 255 - clips[1, 3:] / 255).mean() < 0.5 * np.abs(clips[1, 2] / 255 - clips[1, 3:] / 255).mean()
    )
    assert "never overwritten" in command("predict", "run", "new.npy", "--out", "next", cwd=tmp_path).stderr
    assert json.loads(command("evaluate", "run", "clips", "--json", cwd=tmp_path).stdout)["images"] == 60


@pytest.mark.parametrize("name", config.bundled())
def test_every_bundled_config_runs_on_stand_in_data(name, tmp_path, request):
    write_folders(tmp_path / "data", *shapes(30, side=32))
    # The large backbones are downloaded only by the full checks.
    settings, quick, changes = config.load(name, {}), not FULL, ["evaluation.work=2"]
    if METHODS[settings.method].pretrained and settings.backbones != []:
        request.getfixturevalue("mobilenet")
        changes += ["backbones=[mobilenet_v3]"] * quick
    changes += ["objectives=[frechet, parameters]"] * (quick and "fid" in (settings.objectives or ()))
    changes += ["data.max_side=16", "data.frames=3"] * (settings.task == "frame-prediction")
    changes += ["limits.parameters=100000", "training.final_epochs=6"] * (settings.method == "eosa")
    flags = ["--data", "data", "--trials", 2, "--out", "run", *(part for one in changes for part in ("--set", one))]
    done = command("run", name, *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert (result["trials"], result["failed"]) == (2, 0)
