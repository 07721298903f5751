import argparse
import math
import os
import pathlib
import random

from airflow_tony import training

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float)
parser.add_argument("--layers", type=int)
given = parser.parse_args()
noise = random.Random(given.rate)
for step in range(1, 101):
    loss = 0.3 + abs(math.log10(given.rate) + 2.5) / 10 + math.exp(-step * given.layers / 80) + noise.random() / 50
    training.report(step, loss=loss * 0.9, val_loss=loss, auc=1.1 - loss / 2, val_auc=1 - loss / 2)
pathlib.Path(os.environ["TONY_OUTPUT_DIR"], "model").write_text(str(given))
