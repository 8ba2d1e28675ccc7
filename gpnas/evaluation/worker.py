"""A worker process: reads pickled jobs from standard input, and answers on standard output."""

import os
import pickle
import traceback
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, BinaryIO

from gpnas.errors import UserError
from gpnas.training.environment import start_keras
from gpnas.training.jobs import Interrupted, TrialFailed


def listen(requests: BinaryIO, jobs: "SimpleQueue[Any]", stop: Event) -> None:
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


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a primitive that prints must not corrupt the answers
    jobs: SimpleQueue[Any] = SimpleQueue()
    stop = Event()
    Thread(target=listen, args=(os.fdopen(os.dup(0), "rb"), jobs, stop), daemon=True).start()
    start_keras()
    from gpnas.training.workshop import Workshop

    place, precision = jobs.get()
    workshop = Workshop(place, stop, precision)
    while True:
        name, arguments = jobs.get()
        try:
            answer = getattr(workshop, name)(*arguments)
        except (UserError, TrialFailed, Interrupted) as error:
            answer = error
        except Exception:
            answer = RuntimeError(f"a worker raised:\n\n{traceback.format_exc()}")
        pickle.dump(answer, answers)
        answers.flush()
