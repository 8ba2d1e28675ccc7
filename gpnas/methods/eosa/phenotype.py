"""From a solution's blocks to a candidate."""

from gpnas.methods.eosa.bscb import Values
from gpnas.methods.preparation import Preparation
from gpnas.registry import Value
from gpnas.spec.candidate import Candidate, Layer, Recipe, digest
from gpnas.spec.morphisms import Morph
from gpnas.spec.optimizers import OPTIMIZERS

PENALTY = 2e-4
RECIPE_NAMES = {"sgd": "plain_sgd", "nesterov": "sgd"}


def relative_rate(optimizer: str, rate: float) -> float:
    """A recipe holds a multiple of the optimizer's default."""
    return float(f"{rate / OPTIMIZERS[RECIPE_NAMES.get(optimizer, optimizer)][1]['learning_rate']:.6g}")


def build(preparation: Preparation, values: Values) -> Morph:
    general, dense = values["general"], values["dense"]
    layers: list[Layer] = []
    labels = ["input"]

    def add(op: str, label: str, **genes: Value) -> None:
        layers.append(Layer(op, (len(layers),), tuple(genes.items())))
        labels.append(label)

    if values["padding"]["pad"]:
        add("zero_pad", "padding")
    for name, block in values.items():
        if name.startswith("block"):
            genes = {gene: block[gene] for gene in ("filters", "kernel", "activation")} | _norms(block["regulariser"])
            for number in range(block["convolutions"]):
                add("penalised_conv", f"{name} {number}", **genes, batch_norm=general["batch_norm"])
            add("halving_pool", f"{name} pool", size=block["pool_size"], kind=block["pool"])
    norms = _norms(dense["regulariser"])
    for number in range(dense["layers"] - 1 if dense["units"] else 0):
        add("penalised_dense", f"dense {number}", units=dense["units"], **norms)
    add("dropout", "dropout", rate=dense["dropout"])
    # The random share comes from the network, so that a solution always decodes alike.
    shares = {"all": 1.0, "half": 0.5, "random": round(1 / 3 + 2 / 3 * int(digest(layers)[:4], 16) / 0xFFFF, 2)}
    optimizer: str = general["optimizer"]
    recipe = Recipe(
        RECIPE_NAMES.get(optimizer, optimizer), relative_rate(optimizer, general["rate"]), general["batch_size"],
        preparation.augmentation, general["resolution"], shares[general["mode"]], dense["activation"], **norms,
    )  # fmt: skip
    return Morph(Candidate((preparation.chain,), tuple(layers), recipe), tuple(labels))


def _norms(regulariser: str) -> dict[str, float]:
    return {norm: PENALTY * (norm in regulariser) for norm in ("l1", "l2")}
