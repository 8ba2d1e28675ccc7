"""A DEAP loop of your own, with a primitive of your own: python examples/deap_loop.py [DATA [GENERATIONS]]"""

import sys
from typing import Annotated

import numpy as np
from deap import algorithms, tools

import gpnas

data = sys.argv[1] if len(sys.argv) > 1 else "digits"
generations = int(sys.argv[2]) if len(sys.argv) > 2 else 3


@gpnas.primitive
def tone_curve(image: gpnas.Image, steepness: Annotated[float, gpnas.Range(1, 8)]) -> gpnas.Image:
    return np.tanh(steepness * (image - image.mean()))


with gpnas.toolbox("gp", data=data, backbones=[], evaluation={"work": 10}) as toolbox:

    def score(people):
        unscored = [one for one in people if not one.fitness.valid]
        for one, fitness in zip(unscored, toolbox.map(toolbox.evaluate, unscored), strict=True):
            one.fitness.values = fitness
        return people

    own = toolbox.parse("learner(tone_curve(image, 3.0), conv_block(data, 8), resolution=32)")
    people, front = score([own, *toolbox.population(n=3)]), tools.ParetoFront()
    for generation in range(generations):
        children = score(algorithms.varOr(people, toolbox, lambda_=4, cxpb=0.3, mutpb=0.7))
        people = toolbox.select(people + children, 4)
        front.update(people)
        print(generation, [one.fitness.values for one in front])
    result = toolbox.finish(front)

print(result.directory, result.best.test["accuracy"], result.best.expression)
