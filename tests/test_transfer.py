"""Morphisms and inherited weights, on real trained networks."""

import random
from contextlib import suppress

import keras
import numpy as np
import pytest
from support import shapes
from test_training import PSET, Bench

from gpnas.data.images import to_unit
from gpnas.errors import InvalidCandidate
from gpnas.spec.fidelity import Fidelity
from gpnas.spec.morphisms import Morph, Parent, labelled_origins, likely_origins
from gpnas.training.checkpoints import read_weights
from gpnas.training.features import Features
from gpnas.training.jobs import TrainJob
from gpnas.training.transfer import inherit
from gpnas.trees import operators
from gpnas.trees.generator import generate

NETWORKS = [
    "global_avg_pool(conv_block(conv_block(conv_block(data, 8), 8, 3, 'none'), 12, 3, 'none'))",
    "dense(max_pool(batch_norm(conv(concatenate(conv(data, 8), conv_block(data, 8, 1, 'none')), 8))), 16)",
    "dense_block(concatenate(residual(conv_block(data, 8), 3, 2), global_max_pool(separable(data, 8))), 8)",
    "avg_pool(squeeze_excite(separable(residual(concatenate(conv(data, 8), conv(data, 8, 5))), 8, 3, 2, 'tanh')))",
]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("bench"), shapes(300))


def trained(bench, layers, samples=400):
    text = f"learner(image, {layers}, batch_size=32)"
    bench.train(text, samples)
    network = bench.runner.builder.trainable_part(bench.plan(text))
    network.model.set_weights(read_weights(bench.runner._path("last")))
    return network


def inputs(bench, network, split):
    return list(map(to_unit, Features(bench.runner.store, network.plan).read(split, 0)))


def outputs(bench, network):
    return keras.ops.convert_to_numpy(network.model(inputs(bench, network, "test")))


def descendant(bench, parent, candidate, origins=None):
    child = bench.runner.builder.trainable_part(bench.planner.plan(candidate))
    origins = origins or likely_origins(parent.plan.candidate, candidate)
    share = inherit(child, parent, origins, lambda: inputs(bench, child, "train"), np.random.default_rng(0))
    return child, share


def labelled(candidate):
    return Morph(candidate, tuple(map(str, range(candidate.output + 1))))


def random_morphism(bench, morph, kind, name):
    shapes = bench.planner.plan(morph.candidate).shapes
    for _ in range(200):
        at = random.randrange(1, len(morph.labels))
        label = morph.labels[at]
        with suppress(InvalidCandidate):
            if kind == "widen":
                edited = morph.resize(label, (morph.width(label) or 0) + random.randint(1, 9))
            elif kind == "deepen":
                edited = morph.deepen(label, name, shapes[at][-1] + random.choice([0, 5]), len(shapes[at]) == 1)
            else:
                edited = morph.add_skip(random.choice(morph.labels), label, name)
            bench.planner.plan(edited.candidate)
            return edited
    raise AssertionError(f"no place to {kind}")


@pytest.mark.parametrize("layers", NETWORKS)
def test_random_sequences_of_morphisms_keep_the_function(bench, layers):
    random.seed(layers)
    network = trained(bench, layers)
    morph = labelled(network.plan.candidate)
    for step, kind in enumerate(random.sample(["widen", "deepen", "skip"] * 4, 12)):
        before, edited = outputs(bench, network), random_morphism(bench, morph, kind, f"new{step}")
        child, share = descendant(bench, network, edited.candidate, labelled_origins(morph.labels, edited.labels))
        assert np.abs(outputs(bench, child) - before).max() < 1e-4 < before.std(), (step, kind)
        assert share == pytest.approx(1) and child.plan.parameters > network.plan.parameters
        network, morph = child, edited
        # As training would: copies part, and a skip that is still zero would hide a fault in the next edit.
        for weight in network.model.trainable_weights:
            weight.assign_add(np.random.default_rng(step).normal(0, 0.02, weight.shape).astype("float32"))


def test_a_new_block_changes_little_in_training_mode_too(bench):
    parent = trained(bench, NETWORKS[0], 3000)
    child, _ = descendant(bench, parent, labelled(parent.plan.candidate).deepen("2", "new", 16).candidate)
    batch = inputs(bench, parent, "train")
    before, after = (keras.ops.convert_to_numpy(one.model(batch, training=True)) for one in (parent, child))
    assert np.abs(after - before).max() < 0.1 * before.std()


def test_thinning_keeps_the_strongest_filters(bench):
    parent = trained(bench, "global_max_pool(conv(data, 8))")
    (conv,) = parent.parts[1]
    conv.set_weights([weight * np.array([1, 0, 0, 1, 0, 1, 1, 0]) for weight in conv.get_weights()])
    child, share = descendant(bench, parent, labelled(parent.plan.candidate).resize("1", 4).candidate)
    assert np.abs(outputs(bench, child) - outputs(bench, parent)).max() < 1e-5 and 0.4 < share < 0.6


def test_a_block_is_refused_where_its_relu_would_cut(bench):
    morph = labelled(bench.plan("learner(image, batch_norm(conv(data, 8)))").candidate)
    with pytest.raises(InvalidCandidate, match="negative"):
        morph.deepen("2", "new", 8)


@pytest.mark.parametrize(
    "layers",
    [
        "dense(max_pool(conv_block(data, 16)), 16)",
        "dense(max_pool(conv_block(data, 8, 5)), 32)",
        "dense(dropout(max_pool(batch_norm(conv(conv_block(data, 8), 8)))), 16)",
        "concatenate(dense(max_pool(conv_block(data, 8)), 16), global_max_pool(conv(data, 32)))",
        "dense(concatenate(features(hog(image)), max_pool(conv_block(data, 8))), 16)",
    ],
)
def test_a_tree_gets_the_morphisms_without_asking(bench, layers):
    parent = trained(bench, "dense(max_pool(conv_block(data, 8)), 16)")
    child, _ = descendant(bench, parent, bench.plan(f"learner(image, {layers})").candidate)
    assert np.abs(outputs(bench, child) - outputs(bench, parent)).max() < 1e-4


def test_any_child_of_any_tree_inherits_what_fits(bench):
    pset = type(PSET)({name: entry for name, entry in PSET.catalogue.items() if entry.kind == "layer"})
    random.seed(1)
    shares = []
    while len(shares) < 60:
        tree = operators.Tree(generate(pset, 3, 6))
        with suppress(InvalidCandidate):
            old = bench.planner.plan(pset.interpret(tree))
            random.choice(operators.MUTATIONS)(tree, pset)
            operators.layer_crossover(tree, operators.Tree(generate(pset, 2, 4)), pset) if len(shares) % 2 else None
            if max(old.parameters, bench.planner.plan(new := pset.interpret(tree)).parameters) < 200_000:
                child, share = descendant(bench, bench.runner.builder.trainable_part(old), new)
                assert np.isfinite(outputs(bench, child)).all()
                shares.append(share)
    assert 0 <= min(shares) < 0.5 and max(shares) == 1


def test_a_child_needs_a_fraction_of_the_training_and_reports_its_age(bench):
    old, new = (bench.plan(f"learner(image, global_max_pool(conv_block(data, {n})))") for n in (8, 12))
    bench.train("learner(image, global_max_pool(conv_block(data, 8)))", 4000)
    parent, fidelity = Parent(old, likely_origins(old.candidate, new.candidate)), Fidelity(128, 128, 45)
    heir, orphan = (
        bench.runner.train(TrainJob(new, fidelity, 1, "child", start, None, parent, 4000)) for start in ("last", "gone")
    )
    assert (heir.age, orphan.age) == (4000, 0) and heir.validation["loss"] < 0.5 * orphan.validation["loss"]


def test_a_tuned_backbone_is_inherited_and_a_newly_tuned_stage_keeps_its_pretrained_weights(tmp_path, mobilenet):
    bench = Bench(tmp_path, weights={"mobilenet_v3": mobilenet})
    parent = trained(bench, "global_max_pool(mobilenet_v3(data, 3, 32, 1))")
    candidate = bench.plan("learner(image, global_max_pool(mobilenet_v3(data, 3, 32, 2)))").candidate
    assert np.abs(outputs(bench, descendant(bench, parent, candidate)[0]) - outputs(bench, parent)).max() < 1e-3
