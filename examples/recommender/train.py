"""Predicts MovieLens ratings by matrix factorization, with embedding tables that are split over parameter servers.

A worker fetches only the rows of its batch, so the tables may be far larger than its memory. Ids are hashed, and new
users and movies need no new model.

The data is GroupLens's: F. M. Harper and J. A. Konstan, "The MovieLens Datasets: History and Context", 2015.
"""

import argparse
import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # Keras 3 cannot split a variable

import tensorflow as tf
import tf_keras as keras

from airflow_tony import training

IDS = ["userId", "movieId"]
FACTORS = 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--table-rows", type=int, default=1_000_000, help="of each embedding table")
parser.add_argument("--epochs", type=int, default=4)
arguments = parser.parse_args()

shards = tf.distribute.experimental.partitioners.MaxSizePartitioner(64 * 2**20)
with training.strategy(variable_partitioner=shards).scope():
    inputs = {name: keras.Input((), dtype="int64", name=name) for name in IDS}
    user, movie = (
        keras.layers.Embedding(arguments.table_rows, FACTORS)(keras.layers.Hashing(arguments.table_rows)(ids))
        for ids in inputs.values()
    )
    features = keras.layers.Concatenate()([user * movie, user, movie])
    rating = keras.layers.Dense(1, bias_initializer=keras.initializers.Constant(3.5))(features)
    model = keras.Model(inputs, rating)
    optimizer = keras.optimizers.legacy.Adagrad(0.3, initial_accumulator_value=0.01)  # it touches only a batch's rows
    model.compile(optimizer, "mse", metrics=[keras.metrics.RootMeanSquaredError(name="rmse")])

train, test = (training.dataset(name, "rating", 512, columns=IDS) for name in ("train", "test"))
training.fit(model, train, epochs=arguments.epochs, validation_data=test, checkpoint_every=200)
training.export(model)
