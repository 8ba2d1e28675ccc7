"""The logic of a whole run, with a fake trainer."""

import json
import logging
import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support import TINY, journal, outcome, shapes

import gpnas
from gpnas.data.pretrained import WeightsUnavailable
from gpnas.execution import hardware, pool, process
from gpnas.execution.account import account
from gpnas.methods import METHODS
from gpnas.run.settings import Settings
from gpnas.training import environment
from gpnas.training.jobs import ShipJob, TrainJob

every_method = pytest.mark.parametrize("method", METHODS)


def trainings(fake):
    return [job for job in fake.jobs if isinstance(job, TrainJob)]


def stop_after(fake, count, error):
    def before_job(job):
        if len(fake.jobs) >= count:
            fake.before_job = staticmethod(lambda job: None)
            raise error

    fake.before_job = staticmethod(before_job)


def resume(path, **options):
    return gpnas.resume(path, progress=False, data=shapes(side=32), **options)


@every_method
def test_a_run_scores_its_trials_and_returns_a_true_front(search, fake, method):
    result = search(method=method, trials=40)
    assert (result.trials, result.failed) == (40, 0) and result.generations >= 3 and len(result.front) >= 3
    accuracies, sizes = zip(*((one.validation["accuracy"], one.parameters) for one in result.front), strict=True)
    assert list(accuracies) == sorted(set(accuracies), reverse=True) and list(sizes) == sorted(set(sizes), reverse=True)
    assert max(Counter(job.checkpoint for job in trainings(fake)).values()) == 1
    origins = {one["origin"] for one in journal(result.directory)}
    assert ("evolved" in origins) == (method != "random")


@every_method
def test_a_seed_repeats_whatever_the_workers_do(search, method):
    runs = [
        search(f"{seed}-{workers}", method=method, trials=30, seed=seed, workers=workers)
        for seed, workers in [(1, 1), (1, 5), (2, 5)]
    ]
    assert outcome(runs[0].directory) == outcome(runs[1].directory) != outcome(runs[2].directory)


def test_the_control_starts_from_the_same_trees(search):
    runs = [search(method, method=method, trials=20) for method in ("gp", "random")]
    first = [{one["id"] for one in journal(run.directory) if one["generation"] == 0} for run in runs]
    assert first[0] == first[1]


@pytest.mark.parametrize("method", ["sane", "morphism"])
def test_a_methods_control_has_its_first_generation_and_then_only_draws(search, method):
    runs = [search(kind, method=method, trials=30, **{method: {"search": kind}}) for kind in ("evolution", "random")]
    first = [{one["id"] for one in journal(run.directory) if one["generation"] == 0} for run in runs]
    later = [{one["origin"] for one in journal(run.directory) if one["generation"]} for run in runs]
    assert first[0] == first[1] and later == [{"evolved"}, {"random"}] and runs[1].trials == 30


def test_a_default_that_has_changed_still_counts_as_it_first_did():
    former = Settings(evaluation={"inherit": True}, morphism={"controller": "learned"}).fingerprints()
    assert former == {} and {"evaluation.inherit", "morphism.controller"} <= Settings().fingerprints().keys()


def test_only_the_promising_train_on_and_from_their_own_weights(search, fake):
    trials = journal(search(trials=40).directory)
    rungs = Counter(one["rung"] for one in trials)
    assert rungs[0] == 40 and 5 <= rungs[1] <= 10 and rungs[2] < rungs[1] and rungs[3] == 1
    promoted = {one["id"] for one in trials if one["rung"] == 1}
    merit = {one["id"]: (1 - one["validation"]["accuracy"]) * one["head_start"] for one in trials if not one["rung"]}
    ranked = [name in promoted for name in sorted(merit, key=merit.get)]
    assert all(ranked[:2]) and not any(ranked[-5:])
    for job in trainings(fake):
        assert job.checkpoint.endswith("-0") or job.start_from.startswith(job.plan.id)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "random"])
@pytest.mark.parametrize("inherit", [True, False])
def test_children_start_from_their_parents_weights(search, fake, method, inherit):
    trials = journal(search(method=method, trials=30, evaluation={"inherit": inherit}).directory)
    jobs = {job.checkpoint: job for job in trainings(fake)}
    for one in (one for one in trials if one["rung"] == 0):
        job = jobs[f"{one['id']}-0"]
        assert bool(job.parent) == bool(one["age"]) == (inherit and one["origin"] == "evolved")
        assert not job.parent or (job.start_from.startswith(job.parent.plan.id) and job.parent.plan.id == one["parent"])


def test_age_does_not_pass_for_merit(fake, tmp_path):
    """A line of neutral changes outscores a better network as measured, and must still lose to it."""
    with gpnas.toolbox(
        data=shapes(9000, side=16), backbones=[], out=tmp_path / "run", evaluation={"inherit": True}
    ) as toolbox:
        text = "learner(image, global_max_pool(conv_block(data, 8)), 'muon', 1.0, 32, 'shift')"
        old, better = toolbox.parse(text), toolbox.parse(text.replace("data", "conv_block(data, 8)"))
        for step in range(16):
            old[0 : len(old)] = toolbox.parse(text.replace("1.0", f"1.{step:02}"))
            old.fitness.values = toolbox.evaluate(old)
        better.fitness.values = toolbox.evaluate(better)
    *_, aged, young = (one for one in journal(tmp_path / "run") if not one["rung"])
    assert aged["validation"]["accuracy"] > young["validation"]["accuracy"]
    assert better.fitness.values[0] < old.fitness.values[0]


@pytest.mark.parametrize("method", ["gp", "random"])
def test_weights_that_nothing_can_use_are_deleted(search, method):
    """The fake trainer checks that no job starts from deleted weights."""
    run = search(method=method, trials=300).directory
    assert len(journal(run)) > 350 and len(list((run / "checkpoints").iterdir())) < 90


def test_the_test_split_is_asked_for_last_and_once(search, fake):
    search(trials=20)
    kinds = [type(job) for job in fake.jobs]
    assert set(kinds[kinds.index(ShipJob) :]) == {ShipJob}
    assert max(Counter(job.plan.id for job in fake.jobs if isinstance(job, ShipJob)).values()) == 1


@pytest.mark.parametrize(("name", "limit"), [("parameters", 3000), ("macs", 200_000)])
def test_nothing_over_a_limit_is_trained(search, fake, name, limit):
    assert search(trials=25, limits={name: limit}).trials == 25
    assert max(getattr(job.plan, name) for job in fake.jobs) <= limit


def test_a_latency_limit_keeps_slow_models_off_the_front(search):
    result = search(trials=25, limits={"latency": 5}, objectives=["balanced_error", "latency", "macs"])
    assert max(one.validation["latency"] for one in result.front) <= 5
    assert any("limits.latency" in (one["error"] or "") for one in journal(result.directory))


def test_one_objective_gives_one_model(search):
    assert len(search(trials=15, objectives=["error"]).front) == 1


def test_an_impossible_limit_is_named(search, tmp_path):
    with pytest.raises(gpnas.UserError, match=r"limits\.parameters"):
        search(trials=5, limits={"parameters": 2})
    assert not (tmp_path / "run").exists()


def test_failures_are_counted_and_never_shipped(search, fake):
    fake.fails = staticmethod(lambda job: job.plan.id[0] in "0123")
    result = search(trials=40)
    assert result.failed >= 3 and not any(one.id[0] in "0123" for one in result.front)


def test_a_run_in_which_everything_fails_stops_early_with_the_cause(search, fake):
    fake.fails = staticmethod(lambda job: True)
    with pytest.raises(gpnas.UserError, match="not finite"):
        search(trials=500)
    assert len(fake.jobs) < 25


@every_method
@pytest.mark.parametrize("jobs", [1, 17, 35, 38])
def test_a_crashed_run_resumes_to_the_same_end(search, fake, tmp_path, method, jobs):
    whole = search("whole", method=method, trials=30)
    fake.jobs.clear()
    stop_after(fake, jobs, ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        search(method=method, trials=30, workers=1)
    finished = {f"{one['id']}-{one['rung']}" for one in journal(tmp_path / "run")}
    with (tmp_path / "run/trials.jsonl").open("a") as file:
        file.write('{"id": "torn')
    fake.jobs.clear()
    gpnas.resume(tmp_path / "run", progress=False)  # the arrays are still in its cache
    assert finished and not finished & {job.checkpoint for job in trainings(fake)}
    assert outcome(tmp_path / "run") == outcome(whole.directory)


def test_an_interrupt_saves_the_front_untested_and_resume_completes_it(search, fake, tmp_path):
    whole = search("whole", trials=30)
    fake.jobs.clear()
    stop_after(fake, 20, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        search(trials=30)
    saved = json.loads((tmp_path / "run/result.json").read_text())
    assert saved["interrupted"] and saved["best"]["test"] == {} and (tmp_path / "run" / saved["best"]["path"]).is_dir()
    assert not resume(tmp_path / "run").interrupted and outcome(tmp_path / "run") == outcome(whole.directory)


def test_a_finished_run_rests_until_its_budget_grows(search, fake):
    first = search(trials=15)
    before = journal(first.directory)
    fake.jobs.clear()
    assert resume(first.directory).front == first.front and not fake.jobs
    second = resume(first.directory, trials=30)
    assert second.trials == 30 and journal(first.directory)[: len(before)] == before
    assert second.best.validation["accuracy"] >= first.best.validation["accuracy"]


def test_changed_data_or_settings_are_refused_on_resume(search):
    run = search(trials=5).directory
    with pytest.raises(gpnas.UserError, match="data has changed"):
        gpnas.resume(run, trials=9, data=shapes(side=32, seed=1), progress=False)
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("seed: 0", "seed: 4"))
    with pytest.raises(gpnas.UserError, match="seed changed"):
        resume(run, trials=9)


def test_a_run_directory_is_never_overwritten_or_shared(search, tmp_path):
    run = search(trials=3).directory
    before = (run / "result.json").read_bytes()
    with pytest.raises(gpnas.UserError, match="already exists"):
        search(trials=3)
    assert (run / "result.json").read_bytes() == before
    with (
        gpnas.toolbox(data=shapes(), backbones=[], out=tmp_path / "busy"),
        pytest.raises(gpnas.UserError, match="another"),
    ):
        gpnas.resume(tmp_path / "busy")


def test_a_timed_run_ends_its_search_in_time_for_the_final(search, fake, monkeypatch):
    """On a clock that runs 50 times too fast, and that only the fake trainer's sleep and the coordinator advance."""
    import time

    real, began = time.monotonic, time.monotonic()
    for module in ("gpnas.execution.budget.", "gpnas.api.", "time."):
        monkeypatch.setattr(f"{module}monotonic", lambda: began + (real() - began) * 200)
    fake.pace = 1 / 200
    result = search(data=shapes(6000, side=32), time="30m", workers=2, preprocessing=[])
    trials = journal(result.directory)
    (final,) = [job for job in trainings(fake) if job.checkpoint.endswith("-3")]
    start = next(one["started"] for one in trials if one["rung"] == 3)
    assert result.trials >= 10 and start + final.fidelity.seconds <= 1.05 * 1800


def test_train_trains_that_tree_alone(fake, tmp_path):
    result = gpnas.train(TINY, shapes(), out=tmp_path / "run", backbones=[], progress=False)
    assert len(result.front) == 1 and {job.plan.id for job in fake.jobs} == {result.best.id}
    assert result.best.origin == "seed" and "conv_block(data, 8" in result.best.expression


def test_configs_include_and_exclude_by_name_or_family(search):
    result = search(method="random", trials=60, preprocessing=["colour", "clahe"], exclude=["grey", "block"])
    catalogue, text = gpnas.registry.built_in(), " ".join(one["expression"] for one in journal(result.directory))
    used = [entry for name, entry in catalogue.items() if f" {name}(" in text or f"({name}(" in text]
    steps = [entry for entry in used if entry.kind != "layer"]
    assert steps and all(entry.family == "colour" or entry.name == "clahe" for entry in steps)
    assert not any(entry.name == "grey" or entry.family == "block" for entry in used)


def test_without_a_network_a_default_run_says_so_once_and_a_named_backbone_is_an_error(search, monkeypatch, caplog):
    def offline(*_):
        raise WeightsUnavailable("no network")

    monkeypatch.setattr("gpnas.run.choice.locate", offline)
    result = search(trials=20, backbones=None)
    assert [record.levelno for record in caplog.records] == [logging.WARNING] and "mobilenet_v3" in caplog.text
    assert not any(one["pretrained"] for one in journal(result.directory))
    resumed = gpnas.resume(result.directory, trials=21, data=shapes(side=32), progress=False)
    assert "without dinov2_small, efficientnet_b0" in result.warnings[0] and resumed.warnings == result.warnings
    with pytest.raises(gpnas.UserError, match="backbone resnet18: no network"):
        search("named", trials=3, backbones=["resnet18"])


def test_a_gpu_that_the_back_end_cannot_use_is_reported_with_the_remedy(search, monkeypatch, tmp_path, caplog):
    driver = tmp_path / "nvidia-smi"
    driver.write_text("#!/bin/sh\necho '0, GPU-a, 9.0'\necho '1, GPU-b, 9.0'\n")
    driver.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert hardware.Hardware(16, hardware.find_gpus()).default_workers() in range(2, 7)
    search(trials=3)
    assert "cannot use it" in caplog.text and "tensorflow[and-cuda]" in caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert hardware.find_gpus() == (hardware.Gpu("1", bfloat16=True),)


def test_a_search_leaves_the_callers_random_generator_alone(search):
    state = random.getstate()
    search(trials=8)
    assert random.getstate() == state


def test_the_seeds_alone(search):
    assert {
        (one["origin"], one["generation"])
        for one in journal(search(trials=50, gp={"generations": 0, "newcomers": 0}).directory)
    } == {("seed", 0)}


@every_method
def test_a_front_seeds_the_next_run(search, method):
    first = search("first", method=method, trials=20)
    seeds = {METHODS[method].section: {"seeds": [first.directory]}}
    second = search(data=shapes(side=32, seed=5), method=method, trials=12, **seeds)
    starters = {one["expression"] for one in journal(second.directory) if one["origin"] == "seed"}
    assert starters == {member.expression for member in first.front}


def test_a_result_is_a_table_a_data_frame_and_an_account(search):
    result = search("<b>", trials=12)
    frame, page = result.trials_frame(), result._repr_html_()
    assert len(frame) == len(journal(result.directory)) and frame["validation.accuracy"].between(0, 1).all()
    assert page.count("<tr>") == len(result.front) + 1 and "<b>" not in page and "&lt;b&gt;" in page
    assert sum(result.account.values()) == pytest.approx(result.seconds, abs=0.4)


def test_champions_on_the_same_cores_are_not_counted_twice():
    champions = [SimpleNamespace(cores=2, error=None, seconds={phase: 40.0}) for phase in ("train", "solve")]
    spent = account(champions, 2, 50.0, {"loading": 10.0})
    assert {name: own for name, own in spent.items() if own} == {"loading": 10, "training": 20, "solving": 20}


def test_a_gpu_is_given_longer_trainings_and_time_to_compile(search, fake):
    fake.gpu, fake.speed = True, 500.0
    search(data=shapes(6000, side=32), time="9m", trials=14)
    screenings = [job for job in trainings(fake) if job.checkpoint.endswith("-0")]
    assert min(job.fidelity.seconds for job in screenings) > 10
    assert np.median([job.fidelity.samples for job in screenings]) > 4 * 4200
    assert max(job.plan.macs for job in screenings) > 1e8


def test_auto_takes_jax_only_where_it_can_use_a_gpu(monkeypatch):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    for installed, gpu, chosen in [
        ("jax_cuda12_plugin", True, "jax"),
        ("jax_cuda12_plugin", False, "tensorflow"),
        ("", True, "tensorflow"),
    ]:
        monkeypatch.setattr(environment, "find_spec", {"tensorflow": 1, "jax": 1, installed: 1}.get)
        assert environment.choose_backend("auto", gpu) == chosen


def test_each_gpu_has_its_own_workers(monkeypatch):
    gpus, given = (hardware.Gpu("0", True), hardware.Gpu("1", True)), []
    monkeypatch.setattr(hardware.Hardware, "find", lambda: hardware.Hardware(16, gpus))
    monkeypatch.setattr(
        process.Worker, "_spawn", lambda worker: given.append(worker.environment["CUDA_VISIBLE_DEVICES"])
    )
    monkeypatch.setattr(pool.Pool, "employ", lambda *_: None)
    pool.Pool("auto", 6)
    assert Counter(given) == {"0": 3, "1": 3}
