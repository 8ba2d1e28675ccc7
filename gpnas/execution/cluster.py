"""Send jobs to a Dask cluster that shares no files with this machine."""

import shutil
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock, Thread
from time import monotonic, sleep
from typing import Any
from uuid import uuid4

from pydantic import Field

from gpnas.errors import UserError, logger
from gpnas.execution import remote_host
from gpnas.execution.pool import Dispatcher, Lost
from gpnas.files import atomic
from gpnas.spec.section import Section
from gpnas.training.jobs import RunContext

log = logger(__name__)
PIECE_BYTES = 8 << 20  # files travel inside tasks, which Dask wants small
POLL_SECONDS, CONNECT_SECONDS = 0.5, 10


class ClusterSettings(Section):
    address: str | None = Field(
        default=None, description="Of a [Dask scheduler](hardware.md#clusters) on a trusted network: `tcp://HOST:8786`."
    )
    wait: float = Field(default=600, gt=0, description="Seconds without any Dask worker, after which the run stops.")


class DaskWorker:
    """One Dask worker, as the coordinator sees it."""

    def __init__(self, cluster: Cluster, address: str, slots: int) -> None:
        self.client, self.address, self.key, self.gone = cluster.client, address, uuid4().hex, False
        self.lease = self._submit(remote_host.start, self.key, cluster.backend, slots)

    def perform(self, method: str, *arguments: Any) -> Any:
        return self.wait(self._submit(remote_host.perform, self.lease, method, *arguments))

    def wait(self, future: Any) -> Any:
        """A task that is tied to a dead worker would wait for ever, so the watcher's word ends it."""
        from distributed import KilledWorker

        while not self.gone:
            try:
                return future.result(POLL_SECONDS)
            except TimeoutError:
                continue
            except KilledWorker, CancelledError:
                self.gone = True
        raise Lost(f"the Dask worker {self.address} was lost")

    def upload(self, path: Path, name: str) -> None:
        with path.open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                self.perform("append", name, piece)

    def command(self, function: Any, *arguments: Any) -> None:
        """At once, even while all its threads are busy."""
        with suppress(Exception):  # a worker that cannot be told is gone, or soon will be
            if not self.gone:
                self.client.run(function, self.key, *arguments, workers=[self.address])

    def _submit(self, function: Any, *arguments: Any) -> Any:
        try:
            return self.client.submit(function, *arguments, workers=[self.address], pure=False)
        except Exception as error:  # Dask raises no one kind for a closed connection
            raise Lost(f"the Dask scheduler cannot be reached: {error}") from error


class RemoteSlot:
    """A job's first weights go out with it, and what it makes comes back before its answer does."""

    def __init__(self, worker: DaskWorker, number: int, checkpoints: Path) -> None:
        self.worker, self.number, self.checkpoints = worker, number, checkpoints

    def call(self, name: str, arguments: tuple[Any, ...], timeout: float | None) -> Any:
        job, needed, made = arguments[0] if arguments else None, [], ""
        if job and name == "train":
            needed, made = [job.start_from], f"{job.checkpoint}.npz"
        elif job and name == "ship":
            needed, made = [job.checkpoint, *job.factors], job.folder.name
        given = [f"{one}.npz" for one in needed if one and (self.checkpoints / f"{one}.npz").exists()]
        for file in given:
            self.worker.upload(self.checkpoints / file, f"{self.number}/{file}")
        answer, files = self.worker.perform("call", self.number, name, arguments, timeout, made, given)
        if isinstance(answer, Lost):
            self.worker.gone = True
        elif job and name == "train" and files:
            with atomic(self.checkpoints / made, durable=True) as partial:
                partial.write_bytes(files[made])
        elif job and files:
            with atomic(job.folder) as partial:
                partial.mkdir()
                for file, content in files.items():
                    (partial / Path(file).name).write_bytes(content)
                shutil.rmtree(job.folder, ignore_errors=True)
        return answer

    def interrupt(self) -> None:
        self.worker.command(remote_host.interrupt, self.number)

    def close(self) -> None:
        if not self.number:
            self.worker.command(remote_host.shut_down)


class Refusal:
    """Stands in for the workers once none can be had, so that waiting jobs end with the reason."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def call(self, name: str, arguments: tuple[Any, ...], timeout: float | None) -> Any:
        return UserError(self.reason)

    def interrupt(self) -> None: ...
    def close(self) -> None: ...


class Cluster(Dispatcher):
    def __init__(self, settings: ClusterSettings, backend: str, size: int | None) -> None:
        super().__init__()
        try:
            from distributed import Client
        except ImportError:
            raise UserError("cluster.address needs Dask: install gpnas with its `cluster` extra") from None
        try:
            self.client = Client(settings.address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot reach a Dask scheduler at cluster.address, {settings.address}: {error}") from error
        self.settings, self.backend, self.size = settings, backend, size or 0
        self._workers: dict[str, DaskWorker] = {}
        self._threads: dict[str, int] = {}
        self._problem: str | None = None
        self._settled, self._joining = Event(), Lock()

    def open(self, context: RunContext) -> None:
        """Returns when the first worker has the data."""
        self.context = context
        Thread(target=self._watch, name="gpnas", daemon=True).start()
        self._settled.wait()
        if isinstance(self.slots[0], Refusal):
            raise UserError(self.slots[0].reason)
        self.size = self.size or max(1, sum(self._threads.values()))

    def close(self) -> None:
        super().close()
        for worker in list(self._workers.values()):
            worker.gone = True
        self.client.close()

    def _watch(self) -> None:
        served = monotonic()
        while not self.closed:
            try:
                self._threads = self.client.nthreads()
            except Exception as error:
                self._give_up(f"the Dask scheduler at {self.settings.address} was lost: {error}")
                return
            for address, worker in list(self._workers.items()):
                if worker.gone or address not in self._threads:
                    self._workers.pop(address).gone = True
                    log.warning("the Dask worker %s has left; its trials start again elsewhere", address)
            for address in self._threads.keys() - self._workers.keys():
                with suppress(Lost):
                    self._workers[address] = worker = DaskWorker(self, address, self._threads[address])
                    Thread(target=self._equip, args=(worker, self._threads[address]), daemon=True).start()
            served = monotonic() if self._workers else served
            if (self._problem and not self.slots) or monotonic() - served > self.settings.wait:
                self._give_up(self._problem or f"no Dask worker for {self.settings.wait:g} s (cluster.wait)")
                return
            sleep(POLL_SECONDS)

    def _equip(self, worker: DaskWorker, slots: int) -> None:
        context = self.context
        weights = {name: Path("weights", name + path.suffix) for name, path in context.weights.items()}
        try:
            hardware = worker.wait(worker.lease).hardware
            for path in sorted(context.data.iterdir()):
                worker.upload(path, f"data/{path.name}")
            for name, path in context.weights.items():
                worker.upload(path, str(weights[name]))
            worker.perform("open", replace(context, data=Path("data"), weights=weights))
        except Lost:
            return
        except Exception as error:
            self._problem = f"the Dask worker {worker.address} cannot run gpnas: {error!r}"
            log.warning(self._problem)
            return
        with self._joining:
            if not self._settled.is_set():
                self.hardware = hardware
            for number in range(slots):
                self.employ(RemoteSlot(worker, number, context.checkpoints))
            self._settled.set()

    def _give_up(self, reason: str) -> None:
        for worker in self._workers.values():
            worker.gone = True
        self.employ(Refusal(reason))
        self._settled.set()
