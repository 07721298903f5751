"""Splits MovieLens's ratings.csv, from https://grouplens.org/datasets/movielens/, into the job's two inputs."""

import sys
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet

ratings = pyarrow.csv.read_csv(sys.argv[1]).select(["userId", "movieId", "rating"])
is_test = np.random.default_rng(0).random(len(ratings)) < 0.1
folder = Path(__file__).parent.parent / "data/ratings"
folder.mkdir(parents=True, exist_ok=True)
for name, chosen in (("train", ~is_test), ("test", is_test)):
    pyarrow.parquet.write_table(ratings.filter(chosen), folder / f"{name}.parquet", row_group_size=20_000)
