"""The tree space: text, random growth and EMADE's operators."""

import random
import subprocess
import sys
from collections import Counter
from copy import deepcopy

import pytest
from deap import gp
from hypothesis import given, settings
from hypothesis import strategies as st

from gpnas.errors import UserError
from gpnas.registry import built_in
from gpnas.spec.candidate import IMAGE, Candidate, Step
from gpnas.trees import operators, seeds
from gpnas.trees.generator import generate, generate_under, grow
from gpnas.trees.parser import parse
from gpnas.trees.space import IMAGES, ROOT, TENSORS, Space

PSET = Space(built_in())
FIRST = "learner(clahe(image), dense(global_avg_pool(conv(mobilenet_v3(data, 3, 64, 0), 16)), 32), 'adam', 1.0, 16)"
SECOND = "learner(image, dropout(max_pool(conv(batch_norm(data), 64, 5, 2, 'valid', 'elu')), 0.4), 'sgd', 2.0, 128)"


def tree(text):
    return gp.PrimitiveTree(parse(PSET, text))


def layers(one):
    return Counter(node.name for node in one if node.arity and node.ret is TENSORS)


def structure(one):
    return [node.name for node in one if not node.ret.gene]


def changes(before, after):
    assert structure(before) == structure(after)
    return [
        old.ret.gene.name for old, new in zip(before, after, strict=True) if old.format != new.format and old != new
    ]


def results(operator, *texts, tries=60):
    random.seed(0)
    return [operator(*map(tree, texts), PSET) for _ in range(tries)]


@pytest.mark.parametrize("name", PSET.catalogue)
def test_every_primitive_survives_a_text_round_trip(name):
    random.seed(name)
    node = PSET.mapping[name]
    nodes = [node, *(part for kind in node.args for part in grow(PSET, kind, 1))]
    form = {"image": "learner({}, data)", "vector": "learner(image, features({}))", "tensor": "learner(image, {})"}
    original = tree(form[node.ret.__name__].format(gp.PrimitiveTree(nodes)))
    assert str(gp.PrimitiveTree(nodes)) in str(original)
    assert tree(str(original)) == original
    assert gp.compile(original, PSET) == PSET.interpret(original)


def test_random_trees_of_every_type_are_well_typed():
    random.seed(1)
    for _ in range(300):
        grown = gp.PrimitiveTree(generate(PSET, 0, 7))
        assert grown.root.ret is ROOT and tree(str(grown)) == grown
    for kind in list(PSET.primitives):
        assert generate(PSET, 0, 0, kind)[0].ret is kind


def test_a_seed_repeats_across_processes():
    script = (
        "import random; from deap import gp; from gpnas.registry import built_in; from gpnas.trees.space import Space;"
        "from gpnas.trees.generator import generate; pset = Space(built_in()); random.seed(3);"
        "print([str(gp.cxOnePoint(*(gp.PrimitiveTree(generate(pset, 3, 6)) for _ in 'ab'))[0]) for _ in range(30)])"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second and b"learner" in first


@pytest.mark.parametrize("name", [name for name in seeds.bundled() if "learner(" in seeds.seed_text(name)])
def test_bundled_seeds_parse(name):
    trees = [str(tree(one)) for one in seeds.read_seeds(name)]
    assert len(set(trees)) == len(trees) >= (2 if name == "descriptors" else 8)
    assert name != "emade" or len(trees) == 16


def test_a_tree_decodes_to_steps_layers_and_a_recipe():
    text = (
        "learner(grey(image), concatenate(conv(data), features(hog(image))), 'sgd', double(double(1.0)), resolution=48)"
    )
    candidate = PSET.interpret(tree(text))
    assert [step.op for step in candidate.inputs] == ["grey", "hog"]
    assert [(layer.op, layer.inputs) for layer in candidate.layers] == [("conv", (0,)), ("concatenate", (2, 1))]
    assert (candidate.recipe.optimizer, candidate.recipe.learning_rate, candidate.recipe.resolution) == ("sgd", 3.0, 48)


def test_a_chain_that_nothing_reads_is_no_part_of_the_candidate():
    one, other = (PSET.interpret(tree(f"learner({chain}, features(hog(image)))")) for chain in ("image", "grey(image)"))
    assert one == other and one.inputs[0] == Step("hog", (IMAGE,), one.inputs[0].params)


def test_branches_share_frozen_stages_but_not_tuned_ones():
    text = "learner(image, concatenate(mobilenet_v3(data, 3, 64, 1), mobilenet_v3(data, 3, 64, 1)))"
    stages = [dict(layer.params) for layer in PSET.interpret(tree(text)).layers[:-1]]
    assert [(one["stage"], one["trainable"]) for one in stages] == [(0, False), (1, False), (2, True), (2, True)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learner(image, conv(data)", "never closed"),
        ("learner(image, covn(data))", "'covn' (did you mean 'conv'?)"),
        ("conv(data)", "must be learner("),
        ("learner(data, data)", "argument 1 of learner"),
        ("learner(image, clahe(image))", "must be `data` or a layer"),
        ("learner(image)", "takes 2 to 7 arguments"),
        ("learner(image, conv(data, -8))", "conv's filters must be a positive whole number"),
        ("learner(image, conv(data, 8.5))", "filters"),
        ("learner(image, conv(data, True))", "filters"),
        ("learner(image, conv(data, filtrs=8))", "'filtrs'"),
        ("learner(image, data, 'adamm')", "optimizer must be one of"),
        ("learner(image, data, 'adam', 1e999)", "learning_rate"),
        ("learner(image, mobilenet_v3(data, 9))", "cut must be at most 6"),
        ("learner(image, __import__('os').getpid())", "must be `data` or a layer"),
        ("learner(image, data)\nlearner(image, data)", "one tree"),
        ("import os", "expected learner"),
        ("", "expected learner"),
        ("learner(image, " + "dropout(" * 100 + "data" + ")" * 101, "80 deep"),
    ],
)
def test_a_wrong_tree_is_refused_with_its_cause(text, cause):
    with pytest.raises(UserError) as error:
        parse(PSET, text)
    assert cause in str(error.value)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(FIRST)), st.integers(0, 12), st.text("(),'=*-.019 adimge\n#[]{}", max_size=4))
def test_damaged_text_is_refused_or_gives_a_candidate(at, length, inserted):
    try:
        parsed = tree(FIRST[:at] + inserted + FIRST[at + length :])
    except UserError:
        return
    assert isinstance(PSET.interpret(parsed), Candidate)


@pytest.mark.parametrize("operator", [*operators.MATINGS, *operators.MUTATIONS], ids=lambda one: one.__name__)
def test_operators_keep_trees_well_typed_and_change_them(operator):
    random.seed(2)
    changed = 0
    for _ in range(100):
        roots = random.choices(PSET.roots, [3, 1 + 8 * (operator in operators.FOR_BRANCHES)], k=2)
        parents = [gp.PrimitiveTree(generate_under(PSET, root, 2, 5)) for root in roots]
        parents = parents[: 1 + (operator in operators.MATINGS)]
        children = operator(*deepcopy(parents), PSET)
        assert [tree(str(child)) for child in children] == list(children) and len(children) == len(parents)
        changed += children[0] != parents[0]
    assert changed >= 10


@pytest.mark.parametrize("operator", [operators.crossover, operators.layer_crossover])
def test_crossovers_trade_nodes_and_lose_none(operator):
    together = Counter(structure(tree(FIRST)) + structure(tree(SECOND)))
    assert all(
        Counter(structure(one) + structure(other)) == together for one, other in results(operator, FIRST, SECOND)
    )


def test_layer_crossover_leaves_chain_and_recipe_alone():
    before = PSET.interpret(tree(FIRST))
    for child, _ in results(operators.layer_crossover, FIRST, SECOND):
        assert (PSET.interpret(child).recipe, PSET.interpret(child).inputs) == (before.recipe, before.inputs)


def test_expanding_crossover_only_adds_layers():
    children = [layers(child) for child, _ in results(operators.expanding_crossover, FIRST, SECOND)]
    own, other = layers(tree(FIRST)), layers(tree(SECOND))
    assert all(own <= child <= own + other for child in children) and own + other in children


@pytest.mark.parametrize("operator", [operators.crossover_ephemeral, operators.headless_chicken_ephemeral])
def test_ephemeral_matings_change_one_constant_at_most(operator):
    assert {len(changes(tree(FIRST), child)) for child, _ in results(operator, FIRST, SECOND)} == {0, 1}


def test_headless_chicken_ignores_the_real_mate():
    assert [one for one, _ in results(operators.headless_chicken, FIRST, SECOND, tries=1)] == [
        one for one, _ in results(operators.headless_chicken, FIRST, FIRST, tries=1)
    ]


@pytest.mark.parametrize("gene", ["activation", "optimizer"])
def test_a_gene_mutation_changes_exactly_that_gene(gene):
    assert all(changes(tree(FIRST), child) == [gene] for (child,) in results(getattr(operators, gene), FIRST))


def test_insert_modify_halves_or_doubles_within_the_range():
    sizes = {
        PSET.interpret(child).recipe.batch_size for (child,) in results(operators.insert_modify, SECOND, tries=200)
    }
    assert sizes == {64, 128}


def test_layer_mutations_add_remove_and_swap():
    own = layers(tree(SECOND))
    assert all(layers(child) > own for (child,) in results(operators.add_layer, SECOND))
    assert all((own - layers(child)).total() == 1 for (child,) in results(operators.remove_layer, SECOND))
    swapped = [layers(child) for (child,) in results(operators.swap_layer, SECOND)]
    assert all((own - child).total() <= 1 and child.total() >= own.total() for child in swapped)


def test_removing_a_concatenate_keeps_one_branch():
    children = results(operators.remove_layer, "learner(image, concatenate(data, features(hog(image))))")
    assert {tuple(structure(child)[2:]) for (child,) in children} == {("data",), ("features", "hog", "image")}


def test_pretrained_swaps_the_backbone_and_keeps_its_cut():
    for (child,) in results(operators.pretrained, FIRST):
        *stages, _, _, _ = PSET.interpret(child).layers
        assert len(stages) == 3 and stages[0].op != "mobilenet_v3"


def test_add_step_lengthens_the_chain():
    steps = [
        sum(node.ret is IMAGES and node.arity > 0 for node in child) for (child,) in results(operators.add_step, FIRST)
    ]
    assert min(steps) == 2


WORDS = [*sorted(PSET.genes)[::9], "learner", "conv_block", "dense", "image", "data", "halve", "__import__", "eval"]
CALLS = st.recursive(
    st.sampled_from([*WORDS, "'relu'", "'os'", "None", "-0.0", "1e999", "[]", "{[]}", "9" * 5000])
    | st.integers().map(str),
    lambda inner: st.builds(
        lambda name, parts: f"{name}({', '.join(parts)})",
        st.sampled_from(WORDS),
        st.lists(st.builds("{}{}".format, st.sampled_from(["", "", "", "*", "**", "kernel=", "-"]), inner), max_size=4),
    ),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text(max_size=30) | CALLS | CALLS.map("learner(image, {})".format))
def test_any_text_is_refused_or_reads_back_the_same(text):
    try:
        parsed = tree(text)
    except UserError:
        return
    assert str(tree(str(parsed))) == str(parsed)


def test_a_nudge_moves_one_kind_of_gene_to_a_neighbour():
    start = "learner(image, mobilenet_v3(data, 4, 96, 2), augmentation='flip', resolution=96)"
    form = "learner(image, mobilenet_v3(data, {0}, {1}, {2}), augmentation='{3}', resolution={1})"
    middle, neighbours = (4, 96, 2, "flip"), [(3, 5), (64, 128), (1, 3), ("mirror", "flips")]
    expected = [(*middle[:at], one, *middle[at + 1 :]) for at, own in enumerate(neighbours) for one in own]
    found = {str(child) for (child,) in results(operators.nudge, start, tries=200)}
    assert found == {str(tree(form.format(*genes))) for genes in expected}
