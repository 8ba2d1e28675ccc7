"""Slow starts, containers, GPUs and Windows, each with a stand-in."""

import pickle
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from deap import algorithms
from support import TINY, FakePool, journal, shapes

import gpnas
from gpnas import memory
from gpnas.execution import hardware, process
from gpnas.execution.hardware import Gpu, Hardware
from gpnas.execution.pool import Pool
from gpnas.training import backend, jobs
from gpnas.training.environment import GPU_SHARE


def test_a_download_is_off_the_clock_and_only_of_what_can_be_used(search, monkeypatch):
    fetched, offset, real = [], [0], time.monotonic

    def slow(source, folder, progress):
        fetched.append(source.source)
        offset[0] += 1000
        return Path("weights")

    for module in ("gpnas.execution.budget", "gpnas.run.session"):
        monkeypatch.setattr(f"{module}.monotonic", lambda: real() + offset[0])
    monkeypatch.setattr("gpnas.run.choice.locate", slow)
    seeds = ["learner(image, global_avg_pool(resnet18(data, 1, 32, 0)))", TINY]
    result = search(backbones=None, time="5m", trials=2, gp={"seeds": seeds})
    assert fetched == ["timm/resnet18.a1_in1k"] and result.trials == 2 and result.seconds < 300


@pytest.mark.parametrize("method", ["gp", "sane", "eosa"])
def test_a_budget_that_is_gone_at_the_start_still_gives_a_model(search, method):
    result = search(time=0.001, method=method)
    assert result.trials <= 4 and result.best.origin == "seed"


def test_a_budget_can_be_extended_by_an_amount(search):
    directory, data = search(trials=3).directory, shapes(side=32)
    assert gpnas.resume(directory, trials="+2", data=data, progress=False).trials == 5
    gpnas.resume(timed := search("timed", time="5m", trials=2).directory, time="+30s", trials=3, data=data)
    assert "time: 330" in (timed / "config.yaml").read_text()


def test_a_worker_that_stalls_at_start_up_is_replaced(tmp_path, monkeypatch):
    once = repr(str(tmp_path / "once"))
    stall = f"import os, time; os.path.exists({once}) or (os.mkdir({once}), time.sleep(999))"
    ready = "import pickle, sys\nwhile True: pickle.load(sys.stdin.buffer); os.write(1, pickle.dumps(True))"
    monkeypatch.setattr(process, "START", f"{stall}\n{ready}")
    monkeypatch.setattr(process, "STALL_SECONDS", 2)
    pool = Pool("auto", 1)
    assert pool.submit("measure").result(60).unwrap() is True
    pool.close()


def test_a_workers_standard_input_is_not_the_pipe_that_it_reads():
    """On Windows, loading a library would wait for that read."""
    check = "os.write(2, b'%d' % stat.S_ISFIFO(os.fstat(0).st_mode)); os._exit(0)"
    code = f"import os, stat\nfrom gpnas.execution import worker\ndef check(**_): {check}\nworker.start_keras = check"
    with subprocess.Popen([sys.executable, "-c", f"{code}\nworker.main()"], stdin=-1, stderr=-1) as worker:
        assert worker.stderr.read() == b"0"


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/jobs/mine", "jobs/memory.max"), ("0::/", "memory.max"), ("4:memory:/a", "memory/memory.limit_in_bytes")],
)
def test_a_containers_memory_limits_the_workers(tmp_path, monkeypatch, membership, file):
    (tmp_path / "jobs/mine").mkdir(parents=True), (tmp_path / "memory").mkdir()
    for name, text in {"cgroup": membership, "jobs/mine/memory.max": "max", file: str(3 << 30)}.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    assert Hardware(16).default_workers() == 2


@pytest.mark.parametrize(
    "text",
    [
        "INTERNAL: Failed to load in-memory CUBIN: CUDA_ERROR_OUT_OF_MEMORY",
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "OOM when allocating tensor with shape[64,64]",
    ],
)
def test_out_of_memory_in_other_words(text):
    assert backend.is_out_of_memory(RuntimeError(text)) and not backend.is_out_of_memory(RuntimeError("no room, zoom"))


def test_workers_share_a_gpus_memory_and_have_time_to_compile(monkeypatch):
    monkeypatch.setattr(process.Worker, "_spawn", lambda worker: None)
    workers = process.start_workers("auto", Hardware(16, (Gpu("0", True),)), 3)
    assert sum(float(one.environment[GPU_SHARE]) for one in workers) < 1
    assert (
        workers[0].allowance == jobs.COMPILE_SECONDS and not process.start_workers("auto", Hardware(2), 1)[0].allowance
    )


def test_a_driver_that_does_not_know_the_compute_capability(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-a, [N/A]'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert hardware.find_gpus() == (Gpu("0", bfloat16=False),)


@pytest.mark.parametrize("starts", [True, False])
def test_an_unusable_gpu_gives_way_to_the_cpus_workers_and_its_error_is_shown(search, fake, monkeypatch, starts):
    def measure(pool):
        if pool.hardware.gpus and not starts:
            return gpnas.UserError("cuInit failed")
        return replace(FakePool.measure(pool), no_gpu="cuInit failed")

    monkeypatch.setattr(Hardware, "find", lambda: Hardware(8, (Gpu("0", True),)))
    monkeypatch.setattr(memory, "total", lambda: 1 << 40)
    monkeypatch.setattr(fake, "measure", measure)
    monkeypatch.setattr(fake, "before_job", lambda pool, job: sizes.add(pool.size))
    sizes = set()
    assert "cuInit failed" in search(trials=3, workers=None).warnings[0] and sizes == {8}


def test_latency_is_timed_on_the_cpu(tmp_path, monkeypatch):
    from test_training import Bench

    bench, seen = Bench(tmp_path), []
    bench.runner.context = replace(bench.runner.context, measures=("latency",))
    monkeypatch.setattr(backend, "_finds_gpu", lambda: True)
    monkeypatch.setattr("gpnas.execution.job_runner._seconds", lambda _: seen.append(backend.has_gpu()) or 0.002)
    bench.train(TINY, 1)
    assert seen == [False] and backend.has_gpu()


@pytest.mark.parametrize("method", ["gp", "sane", "eosa", "morphism"])
def test_a_population_pickles_and_evolves_on(fake, tmp_path, method):
    plugins = [Path(__file__).parent.parent / "examples/custom_filter.py"]
    settings = {"data": shapes(side=32), "backbones": [], "plugins": plugins}
    with gpnas.toolbox(method, out=tmp_path / "first", **settings) as toolbox:
        people, _ = algorithms.eaMuPlusLambda(toolbox.population(n=4), toolbox, 4, 4, 0, 1, 1, verbose=False)
        (tmp_path / "people").write_bytes(pickle.dumps(people))
    code = "import pickle; people = pickle.load(open('people', 'rb'))\n"
    code += "print([(str(one), one.fitness.values, one.candidate()) for one in people])"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed == f"{[(str(one), one.fitness.values, one.candidate()) for one in people]}\n"
    with gpnas.toolbox(method, out=tmp_path / "second", **settings) as toolbox:
        people = pickle.loads((tmp_path / "people").read_bytes())
        algorithms.eaMuPlusLambda(people, toolbox, 4, 6, 0.4, 0.6, 2, verbose=False)
    assert sum(one["origin"] == "evolved" for one in journal(tmp_path / "second")) > 3
