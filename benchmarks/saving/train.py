"""Commits a checkpoint of 1 GB whenever the benchmark opens a gate, or crashes, to be restored."""

import os
import time
from pathlib import Path

from airflow_tony import training

gate, folder = Path(os.environ["GATE"]), Path(os.environ["TONY_CHECKPOINT_DIR"])
(gate / "started").write_text(str(time.time()))
training.commit()  # from here on, nothing is copied unasked
while not (gate / "crash").exists():
    if (gate / "weights").exists():
        (gate / "weights").rename(folder / "weights")
    if (gate / "commit").exists():
        (gate / "commit").unlink()
        began = time.perf_counter()
        training.commit()
        with (gate / "pauses").open("a") as pauses:
            print(time.perf_counter() - began, file=pauses)
    time.sleep(0.01)
(folder / "weights").unlink()  # or the container would keep it, and download nothing
(gate / "crash").unlink()
os._exit(1)
