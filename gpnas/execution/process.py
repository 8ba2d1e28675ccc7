"""A warm worker process, which can be killed and replaced.

It is a plain subprocess, not one of multiprocessing's, so a user's script needs no `__main__` guard.
"""

import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import cycle, islice
from math import ceil
from threading import Event, Lock, Thread, Timer
from time import monotonic
from typing import Any

import psutil

from gpnas.execution.hardware import Gpu, Hardware
from gpnas.training.environment import NO_GPU, choose_backend, not_started, worker_environment
from gpnas.training.jobs import COMPILE_SECONDS, Died, Hung, RunContext, TrialFailed

START = "import sys; sys.path = sys.argv[1:]; from gpnas.execution.worker import main; main()"
RECYCLE_GROWTH = 1 << 30  # back ends leak with every model; a worker that has grown by this much is replaced
START_SECONDS, STALL_SECONDS = 180, 15  # a worker must be ready by the first, and never stand still for the second
# Ctrl-C must reach the coordinator alone.
DETACHED: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


def start_workers(backend: str, hardware: Hardware, count: int, hide_gpus: bool = False) -> list[Worker]:
    backend, gpus = choose_backend(backend, bool(hardware.gpus)), hardware.gpus or (None,)
    sharing, workers = ceil(count / len(gpus)), []
    for gpu in islice(cycle(gpus), count):
        name = gpu.name if gpu else NO_GPU if hide_gpus else None
        workers.append(Worker(worker_environment(backend, name, hardware.cores, sharing), gpu))
    return workers


class Worker:
    def __init__(self, environment: dict[str, str], gpu: Gpu | None) -> None:
        self.environment, self.allowance = environment, COMPILE_SECONDS if gpu else 0
        self.precision = "float32" if gpu is None else "mixed_bfloat16" if gpu.bfloat16 else "mixed_float16"
        self.context: RunContext | None = None
        self._closed = self._briefed = self._stalled = False
        self._pipe, self._calling = Lock(), Lock()
        self._spawn()

    def call(self, name: str, arguments: tuple[Any, ...], timeout: float | None) -> Any:
        """The answer of a method of `JobRunner`, which may be an exception. Start-up is no part of the time-out."""
        with self._calling:
            began, alarm = None, Timer((timeout or 0) + self.allowance, self.process.kill)
            try:
                if not self._briefed:
                    if (greeting := self._brief()) is not True:
                        self._replace()
                        return greeting
                    self._briefed = True
                if timeout:
                    began = monotonic()
                    alarm.start()
                answer = self._ask((name, arguments))
            except EOFError, pickle.UnpicklingError, ValueError:
                starting, code = not self._briefed, self._replace()
                if starting and self._stalled:
                    return Died("its worker stalled at start-up")
                if starting and not self._closed and (cause := self._why_no_start()):
                    return not_started(self.environment["KERAS_BACKEND"], cause)
                if timeout and began and monotonic() - began >= timeout:
                    return TrialFailed(f"timed out after {timeout:.0f} s")
                return Died(f"its worker died (exit status {code})")
            finally:
                alarm.cancel()
            if isinstance(answer, Hung) or self._growth() > RECYCLE_GROWTH:
                self._replace()
            return answer

    def interrupt(self) -> None:
        """A running job stops at its next step, which leaves the worker warm."""
        self._send(None)

    def close(self) -> None:
        self._closed = True
        self.process.kill()
        with self._calling:
            self._replace()

    def _brief(self) -> Any:
        """Tell it the run. A slow start is told from a stalled one by whether it uses the processor."""
        process, ready, self._stalled = self.process, Event(), False

        def watch() -> None:
            used = []
            with suppress(psutil.Error):
                while not ready.wait(1):  # ticks are counted, as a clock runs on in a pause
                    family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
                    used.append(sum(sum(one.cpu_times()[:4]) for one in family))
                    still = len(used) > STALL_SECONDS and used[-1] - used[-1 - STALL_SECONDS] < 0.05
                    if still or len(used) > START_SECONDS:
                        self._stalled = True
                        process.kill()
                        return

        Thread(target=watch, daemon=True).start()
        try:
            return self._ask((self.context, self.precision))
        finally:
            ready.set()

    def _why_no_start(self) -> str | None:
        """A crash in native code takes its last words with it, so have it happen again where they can be read."""
        command = [sys.executable, "-P", "-c", "import keras; keras.ops.zeros(1)"]
        try:
            done = subprocess.run(
                command, capture_output=True, errors="replace", env=self.environment, timeout=START_SECONDS
            )
        except subprocess.TimeoutExpired:
            return "it never finishes importing"
        ending = signal.strsignal(-done.returncode) if done.returncode < 0 else f"exit status {done.returncode}"
        return f"{done.stderr.strip().rpartition('\n')[2]} ({ending})".strip() if done.returncode else None

    def _ask(self, message: Any) -> Any:
        self._send(message)
        assert self.process.stdout
        return pickle.load(self.process.stdout)

    def _send(self, message: Any) -> None:
        with self._pipe, suppress(OSError, ValueError):  # a dead worker shows when its answer is read
            assert self.process.stdin
            self.process.stdin.write(pickle.dumps(message))
            self.process.stdin.flush()

    def _spawn(self) -> None:
        command = [sys.executable, "-c", START, *map(str, sys.path)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment, **DETACHED
        )
        self._briefed, self._baseline = False, 0

    def _replace(self) -> int:
        with self._pipe:
            self.process.kill()
            code = self.process.wait()
            with suppress(BrokenPipeError), self.process:
                pass  # closes the pipes
            if not self._closed:
                self._spawn()
        return code

    def _growth(self) -> int:
        with suppress(psutil.Error):
            memory = psutil.Process(self.process.pid).memory_info()
            private = memory.rss - getattr(memory, "shared", 0)
            self._baseline = self._baseline or private
            return private - self._baseline
        return 0
