"""Warm worker processes that can be killed and replaced one at a time.

They are plain subprocesses, not those of multiprocessing, so a user's script needs no `__main__` guard.
"""

import pickle
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Lock, Timer
from time import monotonic
from typing import Any

import psutil

from gpnas.evaluation.hardware import Gpu, Hardware
from gpnas.training.environment import worker_environment
from gpnas.training.jobs import TrialFailed, Workplace

START = "import sys; sys.path = sys.argv[1:]; from gpnas.evaluation.worker import main; main()"
GRACE_SECONDS = 30  # for a job to heed its own time-out, or a request to stop
RECYCLE_GROWTH = 1 << 30  # back ends leak with every model; a worker that has grown by this much is replaced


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


class Worker:
    def __init__(self, backend: str, gpu: Gpu | None, cores: int) -> None:
        self.environment = worker_environment(backend, gpu.name if gpu else None, cores)
        self.precision = "float32" if gpu is None else "mixed_bfloat16" if gpu.bfloat16 else "mixed_float16"
        self.place: Workplace | None = None
        self.closed = self._briefed = False
        self._pipe = Lock()
        self._spawn()

    def call(self, name: str, arguments: tuple[Any, ...], timeout: float | None) -> Any:
        if not self._briefed:
            self.send((self.place, self.precision))
            self._briefed = True
        began, alarm = monotonic(), Timer(timeout or 0, self.process.kill)
        if timeout:
            alarm.start()
        try:
            self.send((name, arguments))
            assert self.process.stdout
            answer = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            code = self._replace()
            hung = timeout and monotonic() - began >= timeout
            return TrialFailed(f"timed out after {timeout:.0f} s" if hung else f"its worker died (exit status {code})")
        finally:
            alarm.cancel()
        if self._growth() > RECYCLE_GROWTH:
            self._replace()
        return answer

    def send(self, message: Any) -> None:
        with self._pipe, suppress(OSError, ValueError):  # a dead worker shows when its answer is read
            assert self.process.stdin
            self.process.stdin.write(pickle.dumps(message))
            self.process.stdin.flush()

    def end(self) -> int:
        self.process.kill()
        with suppress(BrokenPipeError), self.process:  # closes the pipes
            return self.process.wait()
        return self.process.returncode

    def _spawn(self) -> None:
        command = [sys.executable, "-c", START, *map(str, sys.path)]
        # In a session of its own, so that Ctrl-C reaches the coordinator alone.
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment, start_new_session=True
        )
        self._briefed, self._baseline = False, 0

    def _replace(self) -> int:
        with self._pipe:
            code = self.end()
            if not self.closed:
                self._spawn()
        return code

    def _growth(self) -> int:
        with suppress(psutil.Error):
            memory = psutil.Process(self.process.pid).memory_info()
            private = memory.rss - getattr(memory, "shared", 0)
            self._baseline = self._baseline or private
            return private - self._baseline
        return 0


class Pool:
    """Workers start at once, to import their back end while the data loads; `open` then tells them the run."""

    def __init__(self, backend: str, hardware: Hardware, size: int) -> None:
        self.hardware, self.size = hardware, size
        gpus = hardware.gpus or (None,)
        self._workers = [Worker(backend, gpus[index % len(gpus)], hardware.cores) for index in range(size)]
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        self._threads = ThreadPoolExecutor(size, "gpnas")

    def open(self, place: Workplace) -> None:
        for worker in self._workers:
            worker.place = place
            self._idle.put(worker)

    def submit(self, name: str, *arguments: Any, timeout: float | None = None) -> "Future[Done]":
        """Call a method of `Workshop`. Jobs start in the order of submission."""
        return self._threads.submit(self._run, name, arguments, timeout)

    def abandon(self, jobs: Iterable["Future[Done]"]) -> None:
        """Cancel jobs. Those that are running stop at their next step, which leaves their workers warm."""
        running = [job for job in jobs if not job.cancel()]
        for _ in range(GRACE_SECONDS):
            for worker in self._workers:
                worker.send(None)
            if not wait(running, 1).not_done:
                break

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.closed = True
            worker.process.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.end()

    def _run(self, name: str, arguments: tuple[Any, ...], timeout: float | None) -> Done:
        worker, started = self._idle.get(), monotonic()
        try:
            return Done(worker.call(name, arguments, timeout), started, monotonic())
        finally:
            self._idle.put(worker)
