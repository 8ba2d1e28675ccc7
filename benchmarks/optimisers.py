"""EOSA against other optimisers on the functions of its paper's Table 6, at equal evaluations.

    pip install matplotlib pandas openpyxl && pip install --no-deps mealpy opfunu niapy
    python benchmarks/optimisers.py

mealpy pins an old NumPy that it does not need, hence --no-deps. Prints the median of each run's least value.
"""

import argparse
import random
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from math import inf

import mealpy
import numpy as np
from deap import algorithms, base
from niapy import problems
from opfunu import cec_based, name_based
from opfunu.utils import operator
from scipy.stats import rankdata

import gpnas
from gpnas.search.objectives import Fitness

POPULATION = 50
RIVALS = {
    "GA": mealpy.GA.BaseGA,
    "PSO": mealpy.PSO.OriginalPSO,
    "ABC": mealpy.ABC.OriginalABC,
    "WOA": mealpy.WOA.OriginalWOA,
}
OPTIMISERS = ("EOSA", *RIVALS, "random")


def functions(size: int) -> dict[str, tuple[Callable, float, float]]:
    """With the domains of the paper's code. No library has Wavy."""
    rotated = cec_based.F102005(ndim=size)
    powell = problems.Powell(size - size % 4)  # it reads its variables in fours
    return {
        "Ackley": (operator.ackley_func, -32, 32),
        "Alpine": (name_based.Alpine01(ndim=size).evaluate, -10, 10),
        "Brown": (name_based.Brown(ndim=size).evaluate, -1, 4),
        "Bent Cigar": (operator.bent_cigar_func, -100, 100),
        "Dixon-Price": (name_based.DixonPrice(ndim=size).evaluate, -10, 10),
        "Discus": (operator.discus_func, -100, 100),
        "Levy": (operator.levy_func, -10, 10),
        "Powell": (lambda x: powell.evaluate(x[: powell.dimension]), -4, 5),
        "Quartic": (name_based.Quartic(ndim=size).evaluate, -128, 128),
        "Rastrigin": (operator.rastrigin_func, -5.12, 5.12),
        "Shifted rotated Rastrigin": (lambda x: rotated.evaluate(x) - rotated.f_bias, -100, 100),
        "Wavy": (lambda x: np.mean(1 - np.cos(10 * x) * np.exp(-x * x / 2)), -100, 100),
        "Zakharov": (problems.Zakharov(size).evaluate, -5, 10),
        "Salomon": (name_based.Salomon(ndim=size).evaluate, -100, 100),
        "Weierstrass": (problems.Weierstrass(size).evaluate, -0.5, 0.5),
    }


class Spent(Exception):
    pass


class Vector(list):
    def __init__(self, genes: list[float]) -> None:
        super().__init__(genes)
        self.fitness = Fitness(1)


def least(size: int, evaluations: int, case: tuple[str, str, int]) -> float:
    name, optimiser, seed = case
    function, low, high = functions(size)[name]
    values = [inf]

    def counted(x: list[float]) -> float:
        if len(values) > evaluations:
            raise Spent
        values.append(float(function(np.asarray(x))))
        return values[-1]

    random.seed(seed)
    np.random.seed(seed)  # the quartic has noise
    with suppress(Spent):
        if optimiser == "random":
            list(map(counted, np.random.default_rng(seed).uniform(low, high, (evaluations, size))))
        elif optimiser == "EOSA":
            strategy, toolbox = (
                gpnas.EosaStrategy([low] * size, [high] * size, population=POPULATION, cycle=100),
                base.Toolbox(),
            )
            toolbox.register("generate", strategy.generate, Vector)
            toolbox.register("update", strategy.update)
            toolbox.register("evaluate", lambda x: (counted(x),))
            algorithms.eaGenerateUpdate(toolbox, evaluations, verbose=False)
        else:
            bounds = mealpy.FloatVar([low] * size, [high] * size)
            problem = {"obj_func": counted, "bounds": bounds, "minmax": "min", "log_to": None}
            RIVALS[optimiser](epoch=evaluations // POPULATION, pop_size=POPULATION).solve(problem, seed=seed)
    assert len(values) == evaluations + 1
    return min(values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=30, choices=(10, 30, 50))
    parser.add_argument("--evaluations", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    names = list(functions(options.size))
    with ProcessPoolExecutor() as pool:
        found = pool.map(
            partial(least, options.size, options.evaluations), product(names, OPTIMISERS, range(options.seeds))
        )
        medians = np.median(np.reshape(list(found), (len(names), len(OPTIMISERS), -1)), axis=2)
    print(f"| Function | {' | '.join(OPTIMISERS)} |\n|---|{'--:|' * len(OPTIMISERS)}")
    for name, row in [*zip(names, medians, strict=True), ("Mean rank", rankdata(medians, axis=1).mean(axis=0))]:
        print(f"| {name} | {' | '.join(f'{value:.3g}' for value in row)} |")


if __name__ == "__main__":
    main()
