"""A worker process: reads pickled jobs from standard input, and answers on standard output."""

import gc
import os
import pickle
import traceback
from collections.abc import Callable
from queue import SimpleQueue
from threading import Event, Thread
from time import sleep
from typing import Any, BinaryIO

from gpnas.errors import UserError
from gpnas.spec import steps
from gpnas.training.environment import start_keras
from gpnas.training.jobs import HUNG, Hung, Interrupted, TrialFailed

HANG_SECONDS = 15


def listen(requests: BinaryIO, jobs: SimpleQueue[Any], stop: Event) -> None:
    """None asks for the running job to be dropped. The pipe closes when the coordinator ends, however it ends."""
    try:
        while True:
            if (request := pickle.load(requests)) is None:
                stop.set()
            else:
                stop.clear()
                jobs.put(request)
    finally:
        os._exit(0)


def watch(answer: Callable[[Any], None]) -> None:
    """A step that hangs cannot be stopped, so name it and leave. Ticks are counted, as a clock runs on in a pause."""
    ticks: dict[steps.Call, int] = {}
    while True:
        sleep(1)
        ticks = {call: ticks.get(call, 0) + 1 for call in steps.running.copy()}
        for call, seconds in ticks.items():
            if seconds > HANG_SECONDS:
                answer(Hung(f"{call.name}{HUNG}: it spent over {HANG_SECONDS} s on one image"))
                os._exit(1)


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, a library that inspects standard input as it loads waits for any read of it (numpy/numpy#24290).
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a primitive that prints must not corrupt the answers

    def answer(message: Any) -> None:
        answers.write(pickle.dumps(message))
        answers.flush()

    jobs: SimpleQueue[Any] = SimpleQueue()
    stop = Event()
    Thread(target=listen, args=(requests, jobs, stop), daemon=True).start()
    Thread(target=watch, args=(answer,), daemon=True).start()
    gc.disable()
    try:
        start_keras(own_process=True)
    except UserError as error:
        answer(error)
        os._exit(1)
    from gpnas.execution.job_runner import JobRunner

    context, precision = jobs.get()
    runner = JobRunner(context, stop, precision)
    gc.freeze()  # or every collection would walk the back end's million objects
    gc.enable()
    answer(True)
    while True:
        name, arguments = jobs.get()
        try:
            answer(getattr(runner, name)(*arguments))
        except (UserError, TrialFailed, Interrupted, OSError) as error:
            answer(error)
        except Exception:
            answer(RuntimeError(f"a worker raised:\n\n{traceback.format_exc()}"))
