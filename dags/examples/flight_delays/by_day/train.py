"""A small model of late arrivals. With the job's `start_from`, `fit` begins from that model's weights."""

import os

import keras

from airflow_tony import training

strategy, layers = training.strategy(), keras.layers
keras.utils.set_random_seed(7)
with strategy.scope():
    numbers = {name: keras.Input((1,), name=name) for name in ("hour", "distance")}
    words = {name: keras.Input((1,), dtype="string", name=name) for name in ("carrier", "origin")}
    scaled = [(numbers["hour"] - 13) / 5, (numbers["distance"] - 1000) / 700]
    hashed = [layers.Hashing(64, output_mode="one_hot")(each) for each in words.values()]
    hidden = layers.Dense(16, "relu")(layers.Concatenate()([*scaled, *hashed]))
    model = keras.Model({**numbers, **words}, layers.Dense(1, "sigmoid")(hidden))
    optimizer = keras.optimizers.Adam(float(os.environ["RATE"]))
    model.compile(optimizer, "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
train, valid = (training.dataset(name, "late", 256) for name in ("train", "valid"))
training.fit(model, train, epochs=3, validation_data=valid)
training.export(model)
