"""The search's decisions, with nothing run: an order is answered by a formula."""

from collections import Counter
from dataclasses import replace
from itertools import product
from math import inf
from types import SimpleNamespace

import pytest

from gpnas.registry import built_in
from gpnas.search import finals
from gpnas.search.finals import Finals
from gpnas.search.hypervolume import Option, share_out
from gpnas.search.objectives import Objectives
from gpnas.search.rungs import Rungs
from gpnas.search.scheduler import SHORTLIST, Scheduler
from gpnas.search.trial import CLOSED_FORM, FINAL, GRADIENT, PLAYOFF, PROMOTED, SCREEN, Entry, Trial, scorer_of
from gpnas.spec.plan import Planner
from gpnas.tasks.classification import TASK
from gpnas.trees.parser import parse
from gpnas.trees.space import Space

PSET, PLANNER = Space(built_in()), Planner(built_in(), (64, 64, 3), 10, pytest.fail, TASK)
NET = "learner(image, global_max_pool(conv_block(conv_block(conv_block(conv_block(data, {0}), {0}), {0}), {0})), learning_rate={1}, augmentation='flip', resolution=32)"  # noqa: E501
RIDGE = "ridge_head(pooled(image, 'mobilenet_v3', {}, {}), 'linear', {})"


def plan(text):
    return PLANNER.plan(PSET.interpret(parse(PSET, text)))


class Table:
    """`errors` are those of a screening, and fall with this `slope`."""

    def __init__(self, slope=0.2, train=20_000, **rungs):
        self.plans, self.errors, self.slope, self.orders = {}, {}, slope, []
        self.rungs = Rungs({"train": train, "validation": 1000, "test": 1000}, 200.0, TASK, **rungs)
        objectives = Objectives(["error", "parameters"], TASK, 10)
        self.scheduler = Scheduler(self.rungs, objectives, lambda entry: self.plans[entry.id], 0.22)
        self.finals = Finals(self.scheduler, 2, 2)

    def propose(self, text, error):
        own = plan(text)
        self.plans[own.id], self.errors[own.id] = own, error
        facts = "evolved", [], own.parameters, own.macs, "mobilenet" in text, {}, None, {}
        self.scheduler.propose(Entry(own.id, len(self.plans), 0, text, *facts, scorer=scorer_of(own)), own)
        return own.id

    def run(self, ask=None, count=10**6):
        while len(self.orders) < count and (order := (ask or self.scheduler.ask)()):
            self.orders.append(order)
            fidelity, first, start = order.fidelity, self.rungs.fidelity(order.plan, SCREEN), order.start_from
            age = start.age + start.samples if start else 0
            growth = (age + fidelity.samples) / first.samples if first.samples else fidelity.images / first.images
            accuracy = 1 - self.errors[order.entry.id] * growth**-self.slope
            scores = {"accuracy": accuracy, "balanced_accuracy": accuracy, "loss": 1.0, "images": 10**6}
            entry = {name: getattr(order.entry, name) for name in Entry.__dataclass_fields__}
            outcome = {"validation": scores, "images": fidelity.images, "samples": fidelity.samples, "age": age}
            trial = Trial(**entry, rung=order.rung, started=0, ended=0, **outcome)
            self.scheduler.tell(replace(trial, head_start=self.scheduler.forecast.head_start(order, trial)))

    def at(self, rung):
        return [order.entry.id for order in self.orders if order.rung == rung]


def test_the_best_trainings_are_promoted_without_waiting_for_the_rest():
    table = Table()
    names = [table.propose(NET.format(16, 1 + at / 100), 0.3 + at % 5 / 20 - at / 1000) for at in range(20)]
    table.run()
    assert table.at(PROMOTED) == names[::5] and [order.rung for order in table.orders].index(PROMOTED) == 3


def test_a_closed_form_is_promoted_when_it_takes_the_lead():
    table, errors = Table(slope=0), [0.5] + [0.8] * 3000 + [0.3]
    names = [table.propose(RIDGE.format(6, 32, 1 + at / 1000), error) for at, error in enumerate(errors)]
    table.run()
    assert table.at(PROMOTED) == [names[0], names[-1]] and len(table.scheduler.shortlist()) < 4 * SHORTLIST


@pytest.mark.parametrize(("trained", "shares"), [(0.05, (0.65, 0.85)), (0.9, (0.15, 0.35))])
def test_the_scorer_that_promises_more_gets_more_of_the_work_but_never_all(trained, shares):
    table = Table()
    for at in range(30):
        table.propose(NET.format(8, 1 + at / 100), trained)
        table.propose(RIDGE.format(6, 100 + at, 1.0), 0.3)
    table.run(count=30)
    work = Counter()
    for order in table.orders:
        work[order.entry.scorer] += order.work
    assert shares[0] < work[GRADIENT] / (work[GRADIENT] + work[CLOSED_FORM]) < shares[1]


def earning(count, first=None):
    table = Table()
    table.propose(first or RIDGE.format(6, 64, 1.0), 0.2)
    for at in range(count):
        table.propose(RIDGE.format(6, 64, 2 + at / 1000), 0.3)
    table.run()
    return table.scheduler.passes


def test_a_trial_of_new_preprocessing_waits_until_the_cheap_solves_have_earned_it():
    costly, other = (plan(f"ridge_head(pooled({step}(image), 'mobilenet_v3', 6, 224))") for step in ("sobel", "clahe"))
    assert earning(0).allows(plan(RIDGE.format(3, 64, 1.0))) and not earning(0).allows(costly)
    assert (passes := earning(400)).allows(costly) and not passes.allows(other)


def test_only_the_leaders_chain_goes_to_a_costly_backbone_on_credit():
    text = "ridge_head(pooled({}(image), 'efficientnet_b0', 6, {}, pooling={!r}))"
    passes = earning(1, "ridge_head(pooled(clahe(image), 'mobilenet_v3', 6, 64))")
    asked = ("sobel", 224, "all"), ("clahe", 224, "max"), ("clahe", 224, "all"), ("clahe", 160, "all")
    assert [passes.allows(plan(text.format(*own))) for own in asked] == [False, False, True, False]


@pytest.mark.parametrize(("picked", "leads"), [(0.19, False), (0.15, True)])
def test_a_selection_of_branches_must_beat_the_whole_by_more_than_luck(picked, leads):
    table = Table(slope=0)
    table.propose(RIDGE.format(6, 64, 1.0), 0.2)
    name = table.propose("ridge_head(pooled(image, 'mobilenet_v3', 6, 64, 3, 'max'), 'linear')", picked)
    table.run()
    assert (table.finals.champions(inf)[0].id == name) == (table.scheduler.leader.id == name) == leads


@pytest.mark.parametrize(("joins", "error", "taken"), [(True, 0.22, True), (True, 0.9, False), (False, 0.22, False)])
def test_a_cheap_model_of_another_kind_is_finished_for_joining(joins, error, taken):
    table = Table(timed=True)
    table.finals.joins = joins
    table.propose(NET.format(32, 1.0), 0.15)
    cheap = table.propose("ridge_head(as_branch(thumbnail(image, 4)), 'linear')", error)
    table.run()
    assert (cheap in [one.id for one in table.finals.champions(100)]) == taken


def test_a_member_is_joined_only_if_there_is_time_to_test_it():
    table, _ = finalists(0.9, 100)
    table.propose("ridge_head(pooled(image, 'efficientnet_b0', 6, 224))", 0.9)
    table.run()
    slow, champion = table.scheduler.latest[list(table.plans)[-1]], table.scheduler.latest[table.at(FINAL)[0]]
    assert [table.finals.can_ship([one], left) for one, left in ((champion, 0), (slow, 5), (slow, 100))] == [1, 0, 1]


def test_cached_features_are_not_shown_for_as_long_as_augmented_images():
    text = "learner(image, global_avg_pool(mobilenet_v3(data, 2, 32, {})), augmentation='mirror', resolution=32)"
    frozen, tuned = (Table(train=100).rungs.final(plan(text.format(tune)), 100).samples for tune in (1, 2))
    assert (frozen, tuned) == (1000, 6000)


def test_on_a_plateau_the_final_goes_to_the_network_with_more_left_to_learn():
    table = Table(slope=0, train=5000)
    for at in range(12):
        table.propose(NET.format(4, 1 + at / 100).replace("flip", "shift"), 0.19)
    large = table.propose(NET.format(32, 1.0).replace("flip", "dihedral"), 0.22)
    table.run()
    assert table.finals.champions(inf)[0].id == large
    solved = table.propose(RIDGE.format(6, 32, 1.0), 0.17)
    table.run()
    assert table.finals.champions(inf)[0].id == solved


@pytest.mark.parametrize("slope", [0.17, 0.4])
def test_the_forecast_learns_its_slope_from_the_promotions(slope):
    table = Table(slope, train=10**6)
    for at in range(80):
        table.propose(NET.format(16, 1 + at / 100), 0.3)
    table.run()
    assert table.scheduler.forecast.slope(table.orders[0].entry) == pytest.approx(slope, abs=0.02)


def finalists(rival, seconds, **rungs):
    table = Table(slope=0.2, timed=seconds < inf, **rungs)
    names = [table.propose(NET.format(width, 1.0), 0.3 + 1 / width) for width in (64, 48, 24, 8, 4)]
    names.append(table.propose(RIDGE.format(6, 64, 1.0), rival))
    table.run()
    table.run(lambda: table.finals.ask(seconds))
    return table, names


@pytest.mark.parametrize(("rival", "wanted"), [(0.9, 1), (0.3, 2), (0.1, 1)])
def test_only_a_close_rival_shares_the_final(rival, wanted):
    table, names = finalists(rival, 100)
    assert len(table.at(FINAL)) == wanted and (names[-1] in table.at(FINAL)) == (rival < 0.9)


@pytest.mark.parametrize("seconds", [inf, 100, 25])
def test_the_last_stage_steps_down_in_size_and_keeps_to_the_clock(seconds):
    table, _ = finalists(0.9, seconds)
    sizes = [one.parameters for one in table.finals.contenders()]
    assert len(sizes) >= 3 and sizes[-1] < sizes[0] / 9 and len(table.at(PLAYOFF)) == len(sizes) - 1
    limits = [order.fidelity.seconds for order in table.orders if order.rung >= PLAYOFF]
    assert limits == [None] * len(sizes) if seconds == inf else seconds / 2 < max(limits) < seconds - 2


def test_a_slow_machine_and_a_hungry_champion_end_the_search_sooner():
    def reserve(train, pace):
        table = Table(train=train, timed=True)
        table.propose(RIDGE.format(6, 128, 1.0), 0.3)
        table.run()
        table.finals.pace[CLOSED_FORM] = pace
        return table.finals.reserve(200)

    assert reserve(2000, 1) < reserve(2000, 3) < reserve(10**6, 1) == 120


def test_on_small_data_every_finalist_learns_from_every_image():
    table, _ = finalists(0.4, 25, train=1500, folds=3)
    assert {order.fidelity.images for order in table.orders if order.rung >= PLAYOFF} == {2500}
    assert table.rungs.final(plan(RIDGE.format(6, 224, 1.0)), work=0.1).images == 2500


def test_only_a_timed_run_samples_a_large_test_split():
    def tested(test, timed):
        return Rungs({"train": 9, "validation": 9, "test": test}, 60, TASK, timed).tested(plan(RIDGE.format(6, 224, 1)))

    assert (tested(2300, True), tested(10**5, False), tested(10**5, True)) == (2300, 10**5, 1152)


@pytest.mark.parametrize(("so_far", "kept"), [(0.4, True), (0.7, False)])
def test_a_kind_that_leads_so_far_keeps_its_place_against_a_better_forecast(so_far, kept):
    table = Table(timed=True)
    names = [table.propose(NET.format(16, 1.0), 0.6), table.propose(RIDGE.format(6, 64, 1.0), so_far)]
    table.run()
    table.scheduler.forecast = lambda one, work: 0.1 if work and one.scorer == GRADIENT else table.errors[one.id]
    assert [one.id for one in table.finals.champions(100)] == names[: 1 + kept]


def test_a_kind_with_no_promotion_takes_its_slope_from_the_others():
    table = Table(slope=0.5)
    table.propose(NET.format(16, 1.0), 0.5)
    for at in range(5):
        table.propose(RIDGE.format(6, 32, 1 + at / 10), 0.5 - at / 10)
    table.run()
    assert table.scheduler.forecast.slope(table.scheduler.shortlist(GRADIENT)[0]) > 0.3


def ladder(train, seconds, **rungs):
    """Closed forms of six sizes, each with a twin that is a little worse."""
    table = Table(train=train, timed=True, **rungs)
    for cut, twin in product(range(1, 7), (0, 1)):
        table.propose(RIDGE.format(cut, 64, 1.0 + twin), 0.4 * 0.8**cut + twin / 100)
    table.run()
    table.run(lambda: table.finals.ask(seconds))
    return table


def test_time_that_the_champion_cannot_use_fills_the_front():
    table = ladder(1500, 100, folds=3)
    assert len(table.finals.contenders()) == 6 and len(table.at(PLAYOFF)) == 5


def test_a_smaller_model_must_gain_more_than_the_champion_would(monkeypatch):
    def before_the_champion():
        rungs = [order.rung for order in ladder(10**6, 100).orders]
        return rungs[: rungs.index(FINAL)].count(PLAYOFF)

    usual = before_the_champion()
    monkeypatch.setattr(finals, "BEST_WEIGHT", 1e6)
    assert usual > before_the_champion() == 2


def test_what_the_champion_leaves_on_the_clock_goes_to_smaller_models(monkeypatch):
    monkeypatch.setattr(finals, "BEST_WEIGHT", 1e6)
    assert ladder(10**6, 100).orders[-1].rung == PLAYOFF


@pytest.mark.parametrize("shift", [0, -5])
def test_seconds_go_to_the_widest_gap_and_to_a_longer_training_where_that_gains_more(shift):
    def option(name, work, error, size):
        return Option(SimpleNamespace(id=name), work, (error + shift, size))

    options = [option("near", 1, 0.19, 9e5), option("gap", 1, 0.2, 3e4), option("gap", 2, 0.12, 3e4)]
    held = [(0.1 + shift, 1e6), (0.4 + shift, 1e3)]

    def chosen(most):
        seconds, is_worth = (lambda own: sum(one.work for one in own)), (lambda gain, total, count: total <= most)
        return [(one.trial.id, one.work) for one in share_out(options, held, seconds, is_worth)]

    assert [chosen(0), chosen(1), chosen(3)] == [[], [("gap", 1)], [("gap", 2)]]


def test_a_short_cross_validated_final_is_forecast_to_lose_what_the_search_learnt():
    def ratio(folds):
        table = Table(train=1500, folds=folds)
        table.propose(NET.format(16, 1.0), 0.3)
        table.run()
        (trial,), forecast = table.scheduler.shortlist(), table.scheduler.forecast
        return forecast(trial, 2) / forecast(trial, 0)

    assert ratio(0) < 1 < ratio(3)


def test_only_a_timed_final_samples_a_large_validation_split():
    def validated(size, timed):
        rungs = Rungs({"train": 9, "validation": size, "test": 9}, 60, TASK, timed)
        return rungs.final(plan(RIDGE.format(6, 64, 1)), 60).validation

    assert (validated(2300, True), validated(5000, False), validated(5000, True)) == (2300, 5000, 1152)


def test_no_smaller_model_goes_before_a_champion_that_needs_all_the_time():
    rungs = [order.rung for order in ladder(20_000, 14, folds=3).orders]
    assert PLAYOFF not in rungs[: rungs.index(FINAL)]
