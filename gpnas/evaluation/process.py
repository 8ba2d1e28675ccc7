"""A warm worker process, which can be killed and replaced.

It is a plain subprocess, not one of multiprocessing's, so a user's script needs no `__main__` guard.
"""

import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from threading import Lock, Timer
from time import monotonic
from typing import Any

import psutil

from gpnas.evaluation.hardware import Gpu
from gpnas.training.environment import not_started, worker_environment
from gpnas.training.jobs import Died, Hung, TrialFailed, Workplace

START = "import sys; sys.path = sys.argv[1:]; from gpnas.evaluation.worker import main; main()"
RECYCLE_GROWTH = 1 << 30  # back ends leak with every model; a worker that has grown by this much is replaced


class Worker:
    def __init__(self, backend: str, gpu: Gpu | None, cores: int) -> None:
        self.environment = worker_environment(backend, gpu.name if gpu else None, cores)
        self.precision = "float32" if gpu is None else "mixed_bfloat16" if gpu.bfloat16 else "mixed_float16"
        self.place: Workplace | None = None
        self._closed = self._briefed = False
        self._pipe, self._calling = Lock(), Lock()
        self._spawn()

    def call(self, name: str, arguments: tuple[Any, ...], timeout: float | None) -> Any:
        """The answer of a method of `Workshop`, which may be an exception. Start-up is no part of the time-out."""
        with self._calling:
            began, alarm = None, Timer(timeout or 0, self.process.kill)
            try:
                if not self._briefed:
                    if (greeting := self._ask((self.place, self.precision))) is not True:
                        self._replace()
                        return greeting
                    self._briefed = True
                if timeout:
                    began = monotonic()
                    alarm.start()
                answer = self._ask((name, arguments))
            except EOFError, pickle.UnpicklingError, ValueError:
                starting, code = not self._briefed, self._replace()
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

    def _why_no_start(self) -> str | None:
        """A crash in native code takes its last words with it, so have it happen again where they can be read."""
        command = [sys.executable, "-c", "import keras; keras.ops.zeros(1)"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=self.environment)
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
        # In a session of its own, so that Ctrl-C reaches the coordinator alone.
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment, start_new_session=True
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
