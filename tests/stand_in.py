"""The command, with real worker processes that only pretend to train: python stand_in.py ARGUMENTS"""

import sys
import time
from pathlib import Path
from types import SimpleNamespace

from gpnas.execution import process, worker
from gpnas.training.jobs import Device


class JobRunner:
    def __init__(self, context, stop, precision):
        import support

        self.measure = lambda: Device(1.0, False, "tensorflow")
        self.train = lambda job: time.sleep(0.03) or support.fake_training(job, context)
        self.ship = lambda job: support.fake_shipping(job, context)


def work():
    sys.modules["gpnas.execution.job_runner"] = SimpleNamespace(JobRunner=JobRunner)
    worker.start_keras = lambda **_: None
    worker.main()


if __name__ == "__main__":
    from gpnas.cli import main

    sys.path.append(str(Path(__file__).parent))
    process.START = "import sys; sys.path = sys.argv[1:]; import stand_in; stand_in.work()"
    raise SystemExit(main())
