"""Try users' primitives in a worker, where one that hangs or crashes cannot take the run with it."""

from typing import Any

from gpnas.errors import InvalidCandidate
from gpnas.execution.pool import Dispatcher
from gpnas.registry import LATER_NAMES, built_in
from gpnas.spec.candidate import Params
from gpnas.spec.steps import probe_step, reads_labels
from gpnas.training.jobs import TrialFailed
from gpnas.types import Footprint, Shape

TIMEOUT = 60.0


class Probes:
    def __init__(self, pool: Dispatcher) -> None:
        self.pool = pool
        self._banned: dict[str, str] = {}

    def layer(self, op: str, params: Params, shapes: tuple[Shape, ...]) -> Footprint:
        return self._ask("probe", op, params, shapes)

    def step(self, op: str, params: Params, shapes: tuple[Shape, ...]) -> Shape:
        if op in built_in() and op not in LATER_NAMES:
            return probe_step(built_in()[op], params, shapes)
        return self._ask("probe_step", op, params, shapes)

    def labels(self, op: str, params: Params, shapes: tuple[Shape, ...]) -> bool:
        if op in built_in() and op not in LATER_NAMES:
            return reads_labels(built_in()[op], params, shapes)
        return self._ask("probe_labels", op, params, shapes)

    def _ask(self, job: str, op: str, *arguments: Any) -> Any:
        if op not in self._banned:
            try:
                return self.pool.submit(job, op, *arguments, timeout=TIMEOUT).result().unwrap()
            except TrialFailed as error:
                self._banned[op] = f"trying {op} failed: {error}"
        raise InvalidCandidate(self._banned[op])
