"""Make variation worth a trial: retry until the child is new, can be built, and can be afforded."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any

from gpnas.errors import InvalidCandidate, UserError
from gpnas.methods.evaluator import BARREN_GENERATIONS, Evaluator
from gpnas.search.trial import CLOSED_FORM
from gpnas.spec.plan import Plan

VARIATION_TRIES, DRAW_TRIES = 40, 1000
CHEAP_TRIES = 8  # for a child in closed form, where more would take longer than scoring it


class Guard:
    def __init__(self, evaluator: Evaluator, allowed: Callable[[Any], bool] = lambda individual: True) -> None:
        self.evaluator, self.allowed = evaluator, allowed
        self.proposed: set[str] = set()
        self.last_refusal = "every candidate has been tried"

    def admit(self, individual: Any, at_any_cost: bool = False) -> bool:
        """Whether it is valid and unseen, and any new pass that it needs is due. It counts as seen from then on."""
        evaluator = self.evaluator
        at_any_cost |= evaluator.barren > BARREN_GENERATIONS // 2  # the passes so far have little more to give
        plan = self._vetted(individual, at_any_cost=at_any_cost)
        if plan is None or plan.id in self.proposed or plan.id in evaluator.entries:
            return False
        if not evaluator.scheduler.passes.allows(plan, at_any_cost):
            return False
        self.proposed.add(plan.id)
        return True

    def admit_seed(self, individual: Any, overload: float = 1.0) -> bool:
        """Whether it is valid and no other seed's twin. The run reports why one is left out."""
        plan = self._vetted(individual, overload)
        if plan is None or plan.id in self.proposed:
            reason = "it equals another seed on this data" if plan else self.last_refusal
            self.evaluator.left_out_seeds[str(individual)] = reason
            return False
        self.proposed.add(plan.id)
        self.evaluator.scheduler.grant(plan)
        return True

    def draw(self, make: Callable[[], Any]) -> Any:
        """A new individual, or a repeat if the space holds no more."""
        repeat = None
        for attempt in range(DRAW_TRIES):
            if self.admit(individual := make(), at_any_cost := attempt > DRAW_TRIES // 2):
                return individual
            repeat = individual if self._vetted(individual, at_any_cost=at_any_cost) else repeat
        if repeat is None:
            raise UserError(f"no random candidate fits the limits and the budget; the last: {self.last_refusal}")
        return repeat

    def __call__(self, operator: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Any, ...]]:
        """Decorate a mating or a mutation. A child that cannot be had is replaced by its parent."""

        @wraps(operator)
        def guarded(*parents: Any) -> tuple[Any, ...]:
            known = parents[0].ancestor and self.evaluator.entries.get(parents[0].ancestor.id)
            for _ in range(CHEAP_TRIES if known and known.scorer == CLOSED_FORM else VARIATION_TRIES):
                first, *others = operator(*map(deepcopy, parents))
                if self.admit(first):
                    rest = zip(others, parents[1:], strict=True)
                    return first, *(one if self._vetted(one, at_any_cost=False) else parent for one, parent in rest)
            return parents

        return guarded

    def _vetted(self, individual: Any, overload: float = 1.0, at_any_cost: bool = True) -> Plan | None:
        try:
            if not self.allowed(individual):
                raise InvalidCandidate("it is larger than the method's settings allow")
            candidate = individual.candidate()
            if not at_any_cost and not self.evaluator.scheduler.passes.might_allow(candidate):
                return None
            return self.evaluator.vet(candidate, overload)
        except InvalidCandidate as error:
            self.last_refusal = str(error)
            return None
