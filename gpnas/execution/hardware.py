"""Find the cores and GPUs, and decide how many workers they can feed."""

import os
import shutil
import subprocess
from dataclasses import dataclass

from gpnas import memory

WORKER_BYTES = 3 << 29
WORKERS_PER_GPU = 3  # small networks leave a GPU mostly idle
MAX_CPU_WORKERS = 32


@dataclass(frozen=True)
class Gpu:
    name: str  # as CUDA_VISIBLE_DEVICES knows it
    bfloat16: bool


@dataclass(frozen=True)
class Hardware:
    cores: int
    gpus: tuple[Gpu, ...] = ()

    @classmethod
    def find(cls) -> Hardware:
        from joblib import cpu_count  # heeds affinity and a container's quota

        return cls(cpu_count(), find_gpus())

    def default_workers(self) -> int:
        wanted = WORKERS_PER_GPU * len(self.gpus) or MAX_CPU_WORKERS
        return max(1, len(self.gpus), min(wanted, self.cores, memory.total() // WORKER_BYTES))


def find_gpus() -> tuple[Gpu, ...]:
    """Ask the driver, since the coordinator loads no back end."""
    if not shutil.which("nvidia-smi"):
        return ()
    query = ["nvidia-smi", "--query-gpu=index,uuid,compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    rows = [row for line in answer.stdout.splitlines() if len(row := line.split(", ")) == 3]
    if answer.returncode or not rows:
        return ()
    majors = [capability.partition(".")[0] for _, _, capability in rows]  # some drivers say [N/A]
    modern = all(major.isdecimal() and int(major) >= 8 for major in majors)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(index for index, _, _ in rows))
    return tuple(Gpu(name, modern) for name in visible.replace(" ", "").split(",") if name not in ("", "-1"))
