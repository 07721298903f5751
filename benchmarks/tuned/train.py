"""A short trial: a small Keras model that takes its learning rate as a flag."""

import argparse
import os

import keras
import numpy as np

from airflow_tony import training

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, required=True)
rate = parser.parse_args().rate

keras.utils.set_random_seed(7)
features = np.random.normal(size=(4096, 16)).astype("float32")
labels = np.sin(features[:, 0]) + features[:, 1] * features[:, 2]
model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(rate), "mse")
report = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: training.report(epoch + 1, logs))
model.fit(features, labels, batch_size=64, epochs=5, validation_split=0.25, callbacks=[report], verbose=0)
model.save(os.path.join(os.environ["TONY_OUTPUT_DIR"], "model.keras"))
