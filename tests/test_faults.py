"""Faults injected into real processes. The quick suite has them for gp, and the full one for every method."""

import json
import random
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import FULL, QUICK, ROOT, ended, journal, outcome, shapes, start

import gpnas
from gpnas.methods import METHODS

STAND_IN = [sys.executable, ROOT / "tests/stand_in.py"]
FAULTY = '''
import time
import numpy as np
import gpnas

def real(image):
    """Not the noise that a step is first tried on."""
    return np.allclose(image * 255, np.rint(image * 255), atol=1e-3)

@gpnas.primitive
def stall(image: gpnas.Image) -> gpnas.Image:
    time.sleep(1e6 * real(image))
    return image

@gpnas.primitive
def overflow(image: gpnas.Image) -> gpnas.Image:
    return image * 3e38

@gpnas.primitive
def glutton(image: gpnas.Image) -> gpnas.Image:
    return image + np.ones(1 << 50 * real(image)).mean()
'''


def stand_in(*arguments):
    return subprocess.run([*STAND_IN, *map(str, arguments)], capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module", params=METHODS if FULL else ["gp"])
def whole(request, folders, tmp_path_factory):
    """A run's arguments up to its directory, and the directory of one that nothing disturbed."""
    arguments = ["run", "--data", folders, "--method", request.param, "--trials", 30, "--workers", 2]
    arguments += ["--set", "backbones=[]", "--out"]
    out = tmp_path_factory.mktemp("whole")
    assert stand_in(*arguments, out).returncode == 0
    return arguments, out


def begin(whole, out, trials):
    return start([*whole[0], out], out, trials, STAND_IN, stderr=subprocess.PIPE)


def resumes_to_the_same_end(whole, out):
    before = journal(out)
    done = stand_in("resume", out)
    assert done.returncode == 0, done.stderr
    assert journal(out)[: len(before)] == before and outcome(out) == outcome(whole[1])


def test_kills_at_random_moments_a_torn_line_and_a_move(whole, tmp_path):
    rng, out = random.Random(str(whole[0][4])), tmp_path / "run"
    process = begin(whole, out, 0)
    for turn in range(3):
        time.sleep(rng.uniform(0, 0.1))
        workers = process.children()
        process.kill()
        process.communicate()
        assert (workers or not turn) and ended(workers)
        done = len(journal(out))
        with (out / "trials.jsonl").open("a") as file:
            file.write('{"id": "torn')
        out = out.rename(f"{out}-moved")
        process = start(["resume", out], out, done + rng.randint(1, 8), STAND_IN, stderr=subprocess.PIPE)
    process.kill()
    process.communicate()
    resumes_to_the_same_end(whole, out)


def test_sigterm_saves_the_front_and_a_second_process_is_refused(whole, tmp_path):
    process = begin(whole, tmp_path, 6)
    process.suspend()
    second, workers = stand_in("resume", tmp_path), process.children()
    assert second.returncode == 2 and "another gpnas process" in second.stderr
    process.send_signal(signal.SIGTERM)
    process.resume()
    process.communicate()
    assert process.returncode == 130 and ended(workers)
    assert json.loads((tmp_path / "result.json").read_text())["interrupted"]
    resumes_to_the_same_end(whole, tmp_path)


def test_a_killed_worker_changes_nothing(whole, tmp_path):
    process = begin(whole, tmp_path, 4)
    process.children()[0].kill()
    process.communicate()
    assert process.returncode == 0 and outcome(tmp_path) == outcome(whole[1])


@pytest.mark.parametrize("victim", ["coordinator", "workers"])
def test_a_full_disk_stops_the_run_and_fails_no_trial(whole, tmp_path, victim):
    """A limit on the size of files stands in for it: the write that meets it is cut short."""
    process = begin(whole, tmp_path, 4)
    workers = process.children()
    room = 10 if victim == "workers" else (tmp_path / "trials.jsonl").stat().st_size + 9000
    for one in workers if victim == "workers" else [process]:
        one.rlimit(psutil.RLIMIT_FSIZE, (room, room))
    message = process.communicate()[1]
    assert process.returncode == 2 and ended(workers)
    assert "File too large" in message and "gpnas resume" in message and "Traceback" not in message
    assert (tmp_path / "trials.jsonl").read_text().endswith("\n")
    resumes_to_the_same_end(whole, tmp_path)


def test_a_hang_a_nan_loss_and_no_memory_each_fail_one_trial(whole, tmp_path):
    """With the real trainer."""
    (tmp_path / "faulty.py").write_text(FAULTY)
    method, healthy = whole[0][4], min(journal(whole[1]), key=lambda one: one["number"])["expression"]
    steps = ["stall", "overflow", "glutton"]
    seeds = [*(healthy.replace("(image,", f"({step}(image),") for step in steps), healthy]
    settings = {**QUICK, f"{METHODS[method].section}.seeds": seeds, "preprocessing": steps, "progress": False}
    settings |= {"gp.newcomers": 0, "eosa.initial": 4, "plugins": [tmp_path / "faulty.py"], "out": tmp_path / "run"}
    result = gpnas.search(shapes(), method=method, trials=7, **settings)
    first, second, third, _, *later = sorted(journal(result.directory), key=lambda one: (one["number"], one["rung"]))
    assert "stall hung" in first["error"] and "not finite" in second["error"] and "MemoryError" in third["error"]
    assert not any("stall" in one["expression"] for one in later)
    assert result.best.test["accuracy"] > 0.5 and not psutil.Process().children()


def test_a_changed_setting_is_named_and_the_workers_may_change(whole, tmp_path):
    out = shutil.copytree(whole[1], tmp_path / "run")
    refused = stand_in("resume", out, "--trials", 33, "--set", "training.label_smoothing=0.2")
    assert refused.returncode == 2 and "training.label_smoothing changed" in refused.stderr
    assert stand_in("resume", out, "--trials", 33, "--workers", 1).returncode == 0
    assert json.loads((out / "result.json").read_text())["trials"] == 33
