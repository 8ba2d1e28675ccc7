"""What `gp` breeds from, and what its children keep."""

import random
from statistics import mean

import pytest
from deap import tools
from support import TINY, journal, screenings, shapes

import gpnas
from gpnas import tables
from gpnas.methods import evaluator, gp
from gpnas.run.directory import Result

FROZEN = "learner(image, dense(global_avg_pool(mobilenet_v3(data, 3, 32, 0)), 32), augmentation={!r})"
SCRATCH = "learner(image, global_max_pool(conv_block(data, 8)), augmentation={!r})"
VECTOR = "learner(image, features(hog(image)), augmentation={!r})"
AUGMENTATIONS = ("none", "shift", "mirror", "flip", "flips", "dihedral", "stain")
IMAGES, LABELS = shapes(side=32)


@pytest.fixture
def opened(fake, tmp_path, monkeypatch):
    monkeypatch.setattr("gpnas.run.choice.locate", lambda *_: tmp_path)
    return lambda images=IMAGES, **own: gpnas.toolbox(data=(images, LABELS), out=tmp_path / "run", **own)


@pytest.mark.parametrize("variation", ["careful", "paper"])
def test_a_child_gets_one_operator_and_keeps_its_backbone_except_as_published(opened, variation):
    with opened(gp={"variation": variation}) as toolbox:
        parent, mate = toolbox.parse(FROZEN.format("none")), toolbox.parse(TINY)
        toolbox.map(toolbox.evaluate, [parent, mate])
        children = [one[0] for _ in range(60) for one in (toolbox.mutate(parent), toolbox.mate(parent, mate))]
        children = [child for child in children if child is not parent]
        kept = [any(gp.is_backbone(toolbox.pset, node) for node in child) for child in children]
    assert len(children) > 80
    assert all(kept) == all(len(child.operators) == 1 for child in children) == (variation == "careful")


def test_an_operator_can_be_replaced_by_name(opened):
    with opened(gp={"rates": {**dict.fromkeys(gp.RATES, 0), "nudge": 1}}) as toolbox:
        other = toolbox.parse(SCRATCH.format("flip"))
        toolbox.register("nudge", lambda tree: (other,))
        assert toolbox.mutate(toolbox.parse(TINY)) == (other,)
        assert list(map(str, toolbox.mate(other, other))) == [str(other)] * 2  # every rate is zero


@pytest.mark.parametrize(
    ("form", "images", "distinct"),
    [
        (SCRATCH, IMAGES, AUGMENTATIONS),
        (SCRATCH, IMAGES[..., 0], AUGMENTATIONS[:6]),
        (SCRATCH, IMAGES[:, :, :28], (*AUGMENTATIONS[:5], "stain")),
        (FROZEN, IMAGES, ("none", "mirror", "flips", "dihedral")),
        (FROZEN, IMAGES[:, :, :28], ("none", "mirror", "flips")),
        (VECTOR, IMAGES, ("none",)),
    ],
    ids=["colour", "grey", "oblong", "frozen", "frozen-oblong", "vector"],
)
def test_an_augmentation_that_cannot_act_makes_no_new_candidate(opened, fake, form, images, distinct):
    with opened(images) as toolbox:
        toolbox.map(toolbox.evaluate, [toolbox.parse(form.format(kind)) for kind in AUGMENTATIONS])
    assert sorted(job.plan.candidate.recipe.augmentation for job in screenings(fake)) == sorted(distinct)


def test_the_first_children_come_from_the_survivors(search):
    trials = journal(search(trials=70, gp={"initial": 30, "population": 2, "offspring": 40}).directory)
    assert len({one["parent"] for one in trials if one["generation"] == 1 and not one["rung"]}) <= 2


def test_better_survivors_have_more_children(opened):
    with opened(backbones=[]) as toolbox:
        people = sorted(toolbox.exchange(toolbox.population(n=8), wait=True), key=lambda one: one.fitness.values)
        assert mean(map(people.index, toolbox.select_parents(people, 400))) < 2.8  # 3.5 if drawn evenly


def test_selection_makes_better_children_than_drift(search, monkeypatch):
    def late_error(name):
        runs = [search(f"{name}{seed}", seed=seed, trials=100) for seed in range(3)]
        late = [one for run in runs for one in journal(run.directory) if one["number"] > 60 and not one["rung"]]
        return mean(1 - one["validation"]["accuracy"] for one in late)

    selected = late_error("selected")
    monkeypatch.setattr(tools, "selTournament", lambda people, k, tournsize: random.choices(people, k=k))
    monkeypatch.setattr(evaluator, "select", lambda people, k: random.choices(people, k=k))
    assert selected < 0.9 * late_error("drifted")


def test_a_seed_that_is_left_out_is_reported_with_its_reason(search):
    run = search(trials=8, limits={"parameters": 50_000}, gp={"seeds": ["default", TINY, TINY]}).directory
    result = Result.read(run)
    tried = sum(one["origin"] == "seed" and not one["rung"] for one in journal(run))
    assert (
        tried + len(result.left_out_seeds)
        == sum(len(gp.seeds.read_seeds(one)) for one in ("default", "descriptors")) + 2
    )
    shown = "\n".join(tables.front(result))
    assert all(cause in shown for cause in ("limits.parameters", "not in this search", "equals another"))


@pytest.mark.parametrize(
    ("settings", "wanted"), [({}, 0), ({"backbones": []}, 2), ({"layers": ["core"], "backbones": []}, 2)]
)
def test_without_the_closed_form_or_backbones_descriptors_are_trained(opened, settings, wanted):
    with opened(**settings, exclude=["ridge_head"]) as toolbox:
        assert sum(one.lineage()[0] == "seed" and "hog(" in str(one) for one in toolbox.population()) == wanted


def test_a_run_bred_by_other_operators_goes_on_from_its_journal(search, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(gp, "_one_of", gp._each_of)
        before = journal(run := search(trials=60).directory)
    for trials in (90, 100):
        result = gpnas.resume(run, trials=trials, data=(IMAGES, LABELS), progress=False)
        assert result.trials == trials and journal(run)[: len(before)] == before
    evolved = {one["id"] for one in before if one["origin"] == "evolved"}
    assert sum(one["parent"] in evolved for one in journal(run)[len(before) :] if not one["rung"]) >= 6


def test_a_network_takes_the_preprocessing_of_the_leading_closed_form(opened):
    with opened(gp={"rates": {**dict.fromkeys(gp.RATES, 0), "take_chain": 1}}) as toolbox:
        parent = toolbox.parse(TINY)
        assert toolbox.mutate(parent) == (parent,)
        texts = ("ridge_head(pooled(clahe(image)))", "ridge_head(pooled(sobel(image), cut=1, pooling='max'))")
        toolbox.map(toolbox.evaluate, list(map(toolbox.parse, texts)))
        assert str(*toolbox.mutate(parent)) == str(toolbox.parse(TINY.replace("image", "clahe(image)")))


@pytest.mark.parametrize(("operator", "chains"), [("add_view", 2), ("swap_backbone", 1)])
def test_a_branch_gains_a_view_or_changes_its_backbone(opened, operator, chains):
    with opened() as toolbox:
        (child,) = getattr(toolbox, operator)(toolbox.parse("ridge_head(pooled(image, 'mobilenet_v3'))"))
    names = {layer.op for layer in child.candidate().layers} - {"pooled", "union_of", "ridge_head"}
    assert (names == {"mobilenet_v3"}) == (operator == "add_view") and len(child.candidate().inputs) == chains
