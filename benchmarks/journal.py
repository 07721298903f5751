"""Sets up model/train.py as a job, and reads what it writes down."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

MODEL = Path(__file__).with_name("model")
_DEADLINE_SECONDS = 900


class Step(NamedTuple):
    number: int
    time: float
    process: int  # the chief's, which tells one start from the next


class Journal:
    def __init__(self, folder: Path, check: Callable[[], None] = lambda: None) -> None:
        """`check` raises where waiting for a step has become pointless."""
        self._check = check
        folder.mkdir(exist_ok=True)
        (folder / "steps").touch()
        self._folder = folder

    def job_fields(self, steps_per_checkpoint: int, pause_seconds: float) -> dict[str, Any]:
        return {
            "code": str(MODEL),
            "command": "python train.py",
            "python": sys.executable,
            "roles": {"worker": {"instances": 2, "memory": "2g"}},
            "env": self.variables(steps_per_checkpoint, pause_seconds),
        }

    def variables(self, steps_per_checkpoint: int, pause_seconds: float) -> dict[str, str]:
        return {
            "JOURNAL": str(self._folder),
            "STEPS_PER_CHECKPOINT": str(steps_per_checkpoint),
            "PAUSE_SECONDS": str(pause_seconds),
            "GCE_METADATA_IP": "127.0.0.1:9",  # TensorFlow must not ask a cloud's metadata address
        }

    def steps(self) -> list[Step]:
        rows = map(str.split, (self._folder / "steps").read_text().split("\n")[:-1])
        return [Step(int(number), float(time), int(process)) for number, time, process in rows]

    def count(self) -> int:
        return (self._folder / "steps").read_bytes().count(b"\n")

    def first_step_not_by(self, chief: int | None) -> Step:
        deadline = time.monotonic() + _DEADLINE_SECONDS
        while not (steps := self.steps()) or steps[-1].process == chief:
            self._check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"no step within {_DEADLINE_SECONDS} s")
            time.sleep(0.1)
        return next(step for step in steps if step.process == steps[-1].process)

    def seconds_to_recover(self, victim: int, signal: int) -> float:
        """From sending the signal to the first step of another start."""
        chief, sent_at = self.steps()[-1].process, time.time()
        os.kill(victim, signal)
        return self.first_step_not_by(chief).time - sent_at

    def scripts_own_seconds(self) -> float:
        """Of the latest start: from the later task's launch to the first step."""
        launched = max(psutil.Process(self.process_id(worker)).create_time() for worker in (0, 1))
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - (launched - psutil.boot_time())  # the boot time is rounded
        launched_at = time.time() - age
        return self.first_step_not_by(None).time - launched_at

    @contextmanager
    def holding(self) -> Iterator[None]:
        (self._folder / "hold").touch()
        yield
        (self._folder / "hold").unlink()

    def process_id(self, worker: int) -> int:
        return int(json.loads((self._folder / f"pids-worker:{worker}").read_text())[0])

    def end_at(self, step: int) -> None:
        (self._folder / ".last-step").write_text(str(step))
        (self._folder / ".last-step").rename(self._folder / "last-step")
