"""The model. Its inputs are named after the table's columns, so it scores the table as it is."""

import keras

LABEL = "late"
BUCKETS = 512
CATEGORIES = {"carrier": "string", "origin": "string", "dest": "string", "weekday": "int64"}
# A typical value and spread of each number. A missing number counts as typical.
NUMBERS = {
    "departure_hour": (13.5, 4.5),
    "arrival_hour": (15, 5),
    "distance": (1000, 700),
    "departures": (19, 6),
    "temp": (57, 18),
    "dewp": (42, 19),
    "humid": (60, 19),
    "wind_speed": (11, 6),
    "wind_gust": (0, 25),
    "precip": (0, 0.05),
    "pressure": (1018, 7),
    "visib": (10, 3),
    "recent_precip": (0, 0.2),
    "recent_visib": (10, 3),
}
TYPICAL = {name: typical for name, (typical, _) in NUMBERS.items()}


def build() -> keras.Model:
    layers = keras.layers
    numbers = {name: keras.Input((1,), name=name) for name in NUMBERS}
    categories = {name: keras.Input((1,), dtype=dtype, name=name) for name, dtype in CATEGORIES.items()}
    scale = layers.Normalization(mean=list(TYPICAL.values()), variance=[spread**2 for _, spread in NUMBERS.values()])
    scaled = keras.ops.clip(scale(layers.Concatenate()(list(numbers.values()))), -4, 4)
    buckets = [layers.Hashing(BUCKETS)(each) + number * BUCKETS for number, each in enumerate(categories.values())]
    embedded = layers.Flatten()(layers.Embedding(len(buckets) * BUCKETS, 4)(layers.Concatenate()(buckets)))
    hidden = layers.Dense(32, activation="relu")(layers.Concatenate()([scaled, embedded]))
    return keras.Model({**numbers, **categories}, layers.Dense(1, activation="sigmoid")(hidden))
