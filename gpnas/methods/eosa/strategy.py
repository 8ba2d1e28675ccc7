"""Algorithm 2, as the `generate` and `update` of DEAP's `eaGenerateUpdate`, for any bounded real vector."""

import random
from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

from gpnas.errors import UserError
from gpnas.methods.eosa import epidemic
from gpnas.methods.eosa.epidemic import Compartments, Rates, some
from gpnas.methods.eosa.settings import EpidemicSettings

QUIET_EPOCHS = 50  # in a row, after which the epidemic has died out and the population starts afresh


class Epidemic:
    """Who is infected, recovers or dies. A subclass says what an individual is, and how it then changes.

    Individuals are known by their places in `people`. The leaders are kept apart, so no move loses them.
    """

    def __init__(self, settings: EpidemicSettings) -> None:
        self.settings, self.rates = settings, Rates.draw(settings.rates)
        self.people: list[Any] = []
        self.leaders: list[Any] = []  # the best first
        self.infected: list[int] = []
        self.census = Compartments(settings.population, 0, 0, 0, 0, 0, 0)
        self.positions = [random.random() for _ in range(settings.population)]
        self.speeds = [0.0] * settings.population  # M, of each one's last move
        self.epoch, self.best_place = 0, 0
        self.least_offspring = 1  # the fewest changed individuals in a generation, which may then span several epochs

    def newcomer(self) -> Any:
        raise NotImplementedError

    def infect(self, change: float) -> Any:
        """An individual near a leader."""
        raise NotImplementedError

    def recover(self, individual: Any, change: float) -> Any:
        """An individual between this one and a leader."""
        raise NotImplementedError

    def choose_leaders(self, people: Sequence[Any]) -> list[Any]:
        return [max(people, key=lambda one: one.fitness)]

    def next_generation(self) -> list[Any]:
        """Those that need evaluating."""
        changed: set[int] = set()
        size = self.settings.population
        for _ in range(QUIET_EPOCHS if self.leaders else 0):
            changed |= self._run_epoch()
            if len(changed) >= min(self.least_offspring, size):
                break
        if not changed:
            self.people, self.infected, changed = [self.newcomer() for _ in range(size)], [], set(range(size))
        return [self.people[place] for place in sorted(changed)]

    def update(self, evaluated: Sequence[Any]) -> None:
        self.leaders = self.choose_leaders([*self.leaders, *evaluated])
        self.best_place = next((at for at, one in enumerate(self.people) if one is self.leaders[0]), self.best_place)

    def _run_epoch(self) -> set[int]:
        settings, size = self.settings, self.settings.population
        while len(self.people) < size:  # a first generation may be smaller than the population
            self.people.append(self.leaders[0])
        if not self.infected:
            self.people[self.best_place], self.infected = self.leaders[0], [self.best_place]
        ill, well = self.infected, [place for place in range(size) if place not in self.infected]
        shares = epidemic.shares(self.census._replace(susceptible=len(well), infected=len(ill)), self.rates, size)
        strength = 1 - self.epoch % settings.cycle / settings.cycle
        quarantined = some(shares.quarantined, ill, len(ill) - 1)
        free = [place for place in ill if place not in quarantined]
        ranges = {place: self._move(place) for place in free}
        caught: list[int] = []
        for spreader in [place for place in free if random.random() > settings.incubation] or [random.choice(free)]:
            count = random.randint(1, max(1, ceil(shares.infected * ranges[spreader] * len(ill))))
            for place in random.sample(well, min(count, len(well), (settings.infections or size) - len(caught))):
                self.people[place] = self.infect(strength * ranges[spreader])
                well.remove(place)
                caught.append(place)
        hospitalised = some(shares.hospitalised, ill)
        vaccinated = some(shares.vaccinated, hospitalised)
        recovered = some(shares.recovered, ill)
        dead = some(shares.dead, [place for place in ill if place not in recovered])
        for place in recovered:
            self.people[place] = self.recover(self.people[place], strength * self._range(place))
        for place in dead:
            self.people[place] = self.newcomer()
            self.positions[place] = random.uniform(min(self.positions), max(self.positions))
        self.infected = [place for place in ill if place not in recovered and place not in dead] + caught
        counts = map(len, (self.infected, hospitalised, recovered, vaccinated, dead, quarantined))
        self.census, self.epoch = Compartments(size - len(self.infected), *counts), self.epoch + 1
        return {*caught, *recovered, *dead}

    def _move(self, place: int) -> float:
        """Eq. 13 to 15. Returns the range at which it moved, and spreads."""
        reach = self._range(place)
        self.speeds[place] = reach * random.random() + self.speeds[self.best_place]
        self.positions[place] += self.settings.displacement * self.speeds[place]
        return reach

    def _range(self, place: int) -> float:
        """The neighbourhood is the rank of its position, from 0 to 1."""
        neighbourhood = sum(other < self.positions[place] for other in self.positions) / (len(self.positions) - 1)
        return self.settings.short_range if neighbourhood < 0.5 else self.settings.long_range


class EosaStrategy(Epidemic):
    """EOSA between the bounds `low` and `high`, used like `deap.cma.Strategy`. The keywords are `EpidemicSettings`."""

    def __init__(self, low: Sequence[float], high: Sequence[float], **settings: Any) -> None:
        if not len(low) or len(low) != len(high) or any(a >= b for a, b in zip(low, high, strict=True)):
            raise UserError("low and high must be equally long, and each of low below its high")
        super().__init__(EpidemicSettings(**settings))
        self.bounds = list(zip(low, high, strict=True))

    def generate(self, make: Callable[[list[float]], Any]) -> list[Any]:
        """`make` builds an individual from a list of numbers."""
        self._make = make
        return self.next_generation()

    def newcomer(self) -> Any:
        return self._scaled([random.random() for _ in self.bounds])

    def infect(self, change: float) -> Any:
        return self._scaled(epidemic.infected(self._unit(self.leaders[0]), change))

    def recover(self, individual: Any, change: float) -> Any:
        return self._scaled(epidemic.recovered(self._unit(individual), self._unit(self.leaders[0]), change))

    def _unit(self, individual: Sequence[float]) -> list[float]:
        return [(gene - low) / (high - low) for gene, (low, high) in zip(individual, self.bounds, strict=True)]

    def _scaled(self, unit: list[float]) -> Any:
        pairs = zip(unit, self.bounds, strict=True)
        return self._make([min(high, low + gene * (high - low)) for gene, (low, high) in pairs])
