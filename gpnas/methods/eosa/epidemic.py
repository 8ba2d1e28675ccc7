"""The epidemic's equations (Oyelade and Ezugwu, 2021), as printed. They decide only how many individuals move."""

import random
from collections.abc import Mapping
from math import ceil, cos, exp, pi
from typing import NamedTuple


class Compartments(NamedTuple):
    susceptible: float
    infected: float
    hospitalised: float
    recovered: float
    vaccinated: float
    dead: float
    quarantined: float


class Rates(NamedTuple):
    recruitment: float  # pi
    infected_contact: float  # beta 1
    pathogen_contact: float  # beta 2
    dead_contact: float  # beta 3
    recovered_contact: float  # beta 4
    disease_death: float  # capital gamma
    recovery: float  # gamma
    natural_death: float  # tau
    pathogen_decay: float  # eta
    hospitalisation: float  # alpha
    treatment: float  # omega
    vaccine_response: float  # mu
    vaccination: float  # theta
    burial: float  # delta
    quarantine: float  # xi
    pathogen: float = 1.0  # PE

    @classmethod
    def draw(cls, fixed: Mapping[str, float]) -> Rates:
        """The paper gives ranges only; these are the draws of its code."""
        drawn = [*[0.1] * 5, random.uniform(0.4, 0.9), *(random.random() for _ in range(9))]
        return cls(*drawn)._replace(**fixed)


def derivatives(now: Compartments, rates: Rates) -> Compartments:
    """Eq. 1 to 7."""
    s, i, h, r, v, d, q = now
    force = (
        rates.infected_contact * i
        + rates.dead_contact * d
        + rates.recovered_contact * r
        + rates.pathogen_contact * rates.pathogen * rates.pathogen_decay
    )
    deaths = rates.natural_death * s + rates.disease_death * i
    return Compartments(
        rates.recruitment - force * s - deaths,
        force * s - (rates.disease_death + rates.recovery) * i - rates.natural_death * s,
        rates.hospitalisation * i - (rates.recovery + rates.treatment) * h,
        rates.recovery * i - rates.disease_death * r,
        rates.recovery * i - (rates.vaccine_response + rates.vaccination) * v,
        deaths - rates.burial * d,
        rates.recruitment * i - (rates.recovery * r + rates.disease_death * d) - rates.quarantine * q,
    )


def shares(now: Compartments, rates: Rates, population: int) -> Compartments:
    """The derivatives may be negative or larger than the population, so they are made into shares of it."""
    return Compartments(*(min(1.0, abs(change) / population) for change in derivatives(now, rates)))


def some(share: float, pool: list[int], most: int | None = None) -> list[int]:
    """Up to that share of a pool, at random."""
    count = random.randint(0, ceil(share * len(pool)))
    return random.sample(pool, count if most is None else min(count, most))


def spiral(turn: float) -> float:
    return exp(turn) * cos(2 * pi * turn)


def infected(best: list[float], change: float) -> list[float]:
    """Eq. 16, in the unit cube, with a turn of its own for each gene."""
    return [min(1.0, max(0.0, gene + change * spiral(random.uniform(-1, 1)))) for gene in best]


def recovered(own: list[float], best: list[float], change: float) -> list[float]:
    """Eq. 17, as a step towards the best."""
    return [gene + random.random() * change * (goal - gene) for gene, goal in zip(own, best, strict=True)]
