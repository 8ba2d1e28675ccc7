"""Gather the calls that a decorated `evaluate` makes, so that they too can run on all the workers at once."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread, local
from typing import Any

Fitness = tuple[float, ...]
_thread = local()


class Call:
    """Runs in a thread of its own, but only while the caller waits, so a decorator needs no lock."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.result: Future[Any] = Future()
        self.requests: SimpleQueue[Any] = SimpleQueue()
        self.answers: SimpleQueue[Fitness | None] = SimpleQueue()
        Thread(target=self._run, args=(function, arguments), daemon=True).start()
        self.asks = self.requests.get()

    def answer(self, fitness: Fitness | None) -> None:
        self.answers.put(fitness)
        self.asks = self.requests.get()

    def _run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        _thread.call = self
        try:
            self.result.set_result(function(*arguments))
        except BaseException as error:
            self.result.set_exception(error)
        self.requests.put(None)


def joins_batch(individual: Any) -> Fitness | None:
    """Within `batched_map`, the individual's fitness, once every call has asked for its own."""
    if not (call := getattr(_thread, "call", None)):
        return None
    call.requests.put(individual)
    if (fitness := call.answers.get()) is None:
        raise SystemExit  # the batch was given up
    return fitness


def batched_map(
    function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]], score: Callable[[Sequence[Any]], list[Fitness]]
) -> list[Any]:
    calls: list[Call] = []
    try:
        for own in arguments:
            calls.append(call := Call(function, own))
            if call.result.done():
                call.result.result()  # raises before any later call is made
        while waiting := [call for call in calls if not call.result.done()]:
            for call, fitness in zip(waiting, score([call.asks for call in waiting]), strict=True):
                call.answer(fitness)
        return [call.result.result() for call in calls]
    finally:
        for call in calls:
            call.answers.put(None)
