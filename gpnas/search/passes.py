"""A new pass costs as much as hundreds of unions, so children may have them only as they are earned."""

from collections.abc import Collection

from gpnas.search.rungs import UNTIMED_WORK, Rungs
from gpnas.search.trial import SCREEN
from gpnas.spec.branches import Pass, branches_of, is_selective
from gpnas.spec.candidate import IMAGE, Candidate, Step
from gpnas.spec.cost import SETUP_PER_PASS
from gpnas.spec.plan import Plan


class PassCredit:
    """Each union that is scored earns work for two accounts.

    One pays for any pass that it can afford, such as a trial of new preprocessing. The other takes a chain that has
    done well to another backbone or resolution. It may go into debt, or cheap passes would always get there first.
    """

    def __init__(self, rungs: Rungs) -> None:
        self.rungs, self.allowed = rungs, set[Pass]()
        self.proven: Collection[Step] = ()  # the leader's chains
        self._credit = {"trying": rungs.allowance(SCREEN), "proven": 0.0}
        self._payers: dict[str, str] = {}  # by candidate

    def allows(self, plan: Plan, regardless: bool = False) -> bool:
        """It pays, if so."""
        if new := plan.passes.keys() - self.allowed:
            images = self.rungs.fidelity(plan, SCREEN).images
            work = sum(own.setup + images * own.seconds for one, own in plan.passes.items() if one in new)
            proven = self._credit["proven"] > 0 and self._are_proven(new) and not is_selective(plan.branches)
            if not (proven or regardless or work <= self._credit["trying"]):
                return False
            self._payers[plan.id] = payer = "proven" if proven else "trying"
            self.allowed, self._credit[payer] = self.allowed | new, self._credit[payer] - work
        return True

    def might_allow(self, candidate: Candidate) -> bool:
        """A quick no, before the candidate is planned."""
        new = {branch.origin for branch in branches_of(candidate)} - self.allowed
        affordable = self._credit["trying"] >= SETUP_PER_PASS * sum(bool(one.backbone) for one in new)
        return not new or affordable or (self._credit["proven"] > 0 and self._are_proven(new))

    def earn(self, plan: Plan) -> None:
        """A longer search has more use for passes, as it runs out of unions worth trying."""
        for account in self._credit:
            self._credit[account] += plan.cost.step * max(1.0, self.rungs.work / UNTIMED_WORK)

    def settle(self, name: str, overrun: float) -> None:
        """What a candidate's screening really took, beyond what was paid."""
        if payer := self._payers.pop(name, None):
            self._credit[payer] -= overrun

    def _are_proven(self, passes: set[Pass]) -> bool:
        return all(one.backbone and (one.source == IMAGE or one.source in self.proven) for one in passes)
