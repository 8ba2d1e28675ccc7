"""A real Dask scheduler and workers on loopback, each in a directory of its own."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from support import QUICK_FLAGS, ROOT, command, ended, journal, shapes, start
from test_joining import BOTH, two_clues

import gpnas


class Dask:
    def __init__(self, root):
        self.root, self.processes, card = root, [], root / "scheduler.json"
        self.launch("scheduler", "--port", 0, "--no-dashboard", "--scheduler-file", card)
        while not card.exists() or not card.read_text().endswith("}"):
            assert self.processes[0].poll() is None
            time.sleep(0.1)
        self.address = json.loads(card.read_text())["address"]

    def launch(self, *arguments):
        (home := self.root / f"dask{len(self.processes)}").mkdir()
        arguments = [*arguments, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        arguments += ["--local-directory", home] * (arguments[0] == "worker")
        self.processes.append(psutil.Popen([sys.executable, "-m", "dask", *map(str, arguments)], cwd=home))
        return self.processes[-1]

    def worker(self):
        return self.launch("worker", self.address, "--nthreads", 1, "--no-nanny", "--no-dashboard")


@pytest.fixture
def dask(tmp_path):
    yield (cluster := Dask(tmp_path))
    for process in cluster.processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()


def test_workers_join_and_die_and_all_that_they_need_travels(dask, folders, tmp_path):
    first, out = dask.worker(), tmp_path / "run"
    plugin = shutil.copy(ROOT / "examples/custom_filter.py", tmp_path)
    seed = "learner(retinex(image, 5.0), global_max_pool(conv_block(data, 8)))"
    solved = "ridge_head(as_branch(hog(retinex(image, 5.0))))"
    changes = [f"cluster.address={dask.address}", f"plugins=[{plugin}]", f"gp.seeds={[seed, solved]}", "gp.initial=3"]
    flags = [*QUICK_FLAGS, *(part for change in changes for part in ("--set", change))]
    run = start(["run", "--data", folders, "--trials", 9, "--out", out, *flags], out, 1, stderr=subprocess.PIPE)
    (trainer,) = first.children()
    mapped = [one.path for one in trainer.memory_maps() if one.path.endswith("images.npy")]
    assert mapped and all(path.startswith(str(tmp_path / "dask1")) for path in mapped) and not run.children()
    second = dask.worker()
    first.kill()
    message = run.communicate()[1]
    assert run.returncode == 0 and "has left" in message, message
    result = json.loads((out / "result.json").read_text())
    assert (result["trials"], result["failed"]) == (9, 0) and all(
        one["age"] for one in journal(out) if one["rung"] and one["samples"]
    )
    assert any(one["rung"] > 1 and not one["samples"] for one in journal(out))
    images, labels = shapes(30, seed=4)
    assert (gpnas.load(out).predict(images) == labels).mean() > 0.8
    assert ended([trainer, *second.children()]) and not list((tmp_path / "dask2").rglob("gpnas-*"))


def test_the_members_of_a_joined_model_travel(dask, tmp_path):
    dask.worker()
    settings = {"cluster.address": dask.address, "data.near_copies": False, "evaluation.work": 3}
    result = gpnas.train(BOTH, two_clues(400), out=tmp_path / "run", progress=False, **settings)
    assert result.best.expression.startswith("joined(")


def test_a_killed_run_leaves_nothing_and_a_stranger_must_trust_its_scheduler(dask, folders, tmp_path, monkeypatch):
    worker, out = dask.worker(), tmp_path / "run"
    flags = [*QUICK_FLAGS, "--set", f"cluster.address={dask.address}"]
    run = start(["run", "--data", folders, "--out", out, *flags], out, 0, stderr=subprocess.PIPE)
    while not (trainers := worker.children()):
        assert run.poll() is None
        time.sleep(0.1)
    run.kill()
    run.communicate()
    assert ended(trainers)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "stranger"))
    refused = command("resume", out)
    assert refused.returncode == 2 and "--trust" in refused.stderr and dask.address in refused.stderr
    assert not list((tmp_path / "dask1").rglob("gpnas-*"))


def test_a_cluster_without_workers_is_named(dask, tmp_path):
    with pytest.raises(gpnas.UserError, match=r"cluster\.wait"):
        gpnas.search(shapes(), cluster={"address": dask.address, "wait": 0.5}, backbones=[], out=tmp_path / "run")
