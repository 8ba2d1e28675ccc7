"""A queue of jobs, and the workers that take from it."""

from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from itertools import count
from math import inf
from queue import PriorityQueue
from threading import Thread
from time import monotonic
from typing import Any, Protocol

from gpnas.execution.hardware import Hardware
from gpnas.execution.process import start_workers
from gpnas.training.jobs import Died, RunContext

GRACE_SECONDS = 15  # for a job to heed its own time-out, or a request to stop
MOST_DEATHS = 2  # one may be chance, such as a kill from outside; two are the job's doing


@dataclass(frozen=True)
class Done:
    """A job's answer, which may be an exception, with the `monotonic` times between which it held a worker."""

    answer: Any
    started: float
    ended: float

    def unwrap(self) -> Any:
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


@dataclass
class Job:
    name: str
    arguments: tuple[Any, ...]
    timeout: float | None
    retry_within: float
    future: Future[Done] = field(default_factory=Future)
    deaths: float = 0


class Lost(Died):
    """The worker is gone for good, and its machine with it."""


class Slot(Protocol):
    def call(self, name: str, arguments: tuple[Any, ...], timeout: float | None) -> Any: ...
    def interrupt(self) -> None: ...
    def close(self) -> None: ...


class Dispatcher:
    """Workers may join at any time."""

    hardware: Hardware
    size: int

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.closed = False
        self._jobs: PriorityQueue[tuple[int, Job | None]] = PriorityQueue()
        self._numbers = count()
        self._abandoned: set[Future[Done]] = set()

    def open(self, context: RunContext) -> None:
        """Tell the workers the run."""
        raise NotImplementedError

    def submit(
        self, name: str, *arguments: Any, timeout: float | None = None, retry_within: float = inf
    ) -> Future[Done]:
        """Call a method of `JobRunner`. Jobs start in order. One whose worker dies that soon starts again."""
        job = Job(name, arguments, timeout, retry_within)
        self._jobs.put((next(self._numbers), job))
        return job.future

    def abandon(self, jobs: Iterable[Future[Done]]) -> None:
        running = [job for job in jobs if not job.cancel()]
        self._abandoned.update(running)
        for _ in range(GRACE_SECONDS * bool(running)):
            for slot in list(self.slots):
                slot.interrupt()
            if not wait(running, 1).not_done:
                break

    def close(self) -> None:
        self.closed = True
        for slot in list(self.slots):
            self._jobs.put((-1 - next(self._numbers), None))
            slot.close()

    def employ(self, slot: Slot) -> None:
        self.slots.append(slot)
        Thread(target=self._serve, args=(slot,), name="gpnas", daemon=True).start()

    def _serve(self, slot: Slot) -> None:
        answer = None
        while not isinstance(answer, Lost):
            number, job = self._jobs.get()
            if job is None:
                return
            if not job.deaths and not job.future.set_running_or_notify_cancel():
                continue
            started = monotonic()
            try:
                answer = slot.call(job.name, job.arguments, job.timeout)
            except Exception as error:
                answer = error
            if isinstance(answer, Died) and not self.closed and job.future not in self._abandoned:
                job.deaths += 0.01 if isinstance(answer, Lost) else 1  # a lost machine's idle slots each take a job
                if job.deaths < MOST_DEATHS and monotonic() - started < job.retry_within:
                    self._jobs.put((number, job))
                    continue
            job.future.set_result(Done(answer, started, monotonic()))
        self.slots.remove(slot)


class Pool(Dispatcher):
    """This machine's workers. They start at once, to import their back end while the data loads."""

    def __init__(self, backend: str, size: int | None, use_gpus: bool = True) -> None:
        super().__init__()
        self.hardware = hardware = Hardware.find() if use_gpus else replace(Hardware.find(), gpus=())
        self.size = size or hardware.default_workers()
        self._workers = start_workers(backend, hardware, self.size, hide_gpus=not use_gpus)
        for worker in self._workers:
            self.employ(worker)

    def open(self, context: RunContext) -> None:
        for worker in self._workers:
            worker.context = context
