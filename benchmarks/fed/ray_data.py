"""Ray Data reads a folder of Parquet in shuffled batches, under an interpreter that has it. Prints rows a second."""

import json
import os
import sys
import time

from local_ray import ray

folder, batch_size, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
ray.data.DataContext.get_current().enable_progress_bars = False
readers = {
    "whole": lambda rows: rows.random_shuffle().iter_batches(batch_size=batch_size),
    "buffer": lambda rows: rows.iter_batches(batch_size=batch_size, local_shuffle_buffer_size=65_536),
}
speeds = {name: [] for name in readers}
rows = ray.data.read_parquet([entry.path for entry in os.scandir(folder)], file_extensions=None)
for _ in range(rounds + 1):
    for name, batches in readers.items():
        began = time.perf_counter()
        count = sum(len(next(iter(batch.values()))) for batch in batches(rows))
        speeds[name].append(count / (time.perf_counter() - began))
ray.shutdown()
print(json.dumps({name: each[1:] for name, each in speeds.items()}))
