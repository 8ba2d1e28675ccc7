"""What runs inside a Dask worker: a private copy of the run's files, and a worker process for each thread.

Dask cannot cancel a running task, so training happens in those processes, which can be killed.
"""

import tempfile
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpnas.execution.hardware import Hardware
from gpnas.execution.pool import Lost
from gpnas.execution.process import start_workers
from gpnas.training.jobs import RunContext

_hosts: dict[str, RemoteHost] = {}


@dataclass(frozen=True)
class Lease:
    """Dask holds it for as long as the coordinator is connected. The host goes with it."""

    key: str
    hardware: Hardware


class RemoteHost:
    def __init__(self, backend: str, slots: int, parent: str) -> None:
        found = Hardware.find()
        self.hardware = replace(found, cores=min(found.cores, slots))
        self.scratch = tempfile.TemporaryDirectory(prefix="gpnas-", dir=parent, ignore_cleanup_errors=True)
        self.root, self.ready = Path(self.scratch.name), False
        self.workers = start_workers(backend, self.hardware, slots)

    def append(self, name: str, content: bytes) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / name).open("ab") as file:
            file.write(content)

    def open(self, context: RunContext) -> None:
        """Its paths are relative to the host."""
        weights = {name: self.root / path for name, path in context.weights.items()}
        context = replace(context, data=self.root / context.data, cache=self.root / "cache", weights=weights)
        for slot, worker in enumerate(self.workers):
            worker.context = replace(context, checkpoints=self.root / str(slot), workers=len(self.workers))
        self.ready = True

    def call(
        self, slot: int, name: str, arguments: tuple[Any, ...], timeout: float | None, made: str, given: list[str]
    ) -> tuple[Any, dict[str, bytes]]:
        """The answer, and the files at or below `made`. They and the files `given` are then deleted here."""
        if not self.ready:
            return Lost("its Dask worker was restarted"), {}
        folder = self.root / str(slot)
        if name == "ship":
            arguments = (replace(arguments[0], folder=folder / made),)
        answer, files = self.workers[slot].call(name, arguments, timeout), {}
        for path in [folder / made, *(folder / made).glob("*")] if made else []:
            if path.is_file():
                files[path.name] = path.read_bytes()
                path.unlink()
        if name == "ship" and (folder / made).is_dir():
            (folder / made).rmdir()
        for file in given:
            (folder / file).unlink(missing_ok=True)
        return answer, files


def start(key: str, backend: str, slots: int) -> Lease:
    from distributed import get_worker

    _hosts[key] = host = RemoteHost(backend, slots, get_worker().local_directory)
    weakref.finalize(lease := Lease(key, host.hardware), shut_down, key)
    return lease


def perform(lease: Lease, method: str, *arguments: Any) -> Any:
    return getattr(_hosts[lease.key], method)(*arguments)


def interrupt(key: str, slot: int) -> None:
    if key in _hosts:
        _hosts[key].workers[slot].interrupt()


def shut_down(key: str) -> None:
    if host := _hosts.pop(key, None):
        for worker in host.workers:
            worker.close()
        host.scratch.cleanup()
