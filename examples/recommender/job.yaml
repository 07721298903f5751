code: .
command: python train.py
roles:
  chief: {memory: 4g} # the export holds a whole table
  worker: {instances: 2, memory: 1g}
  ps: {instances: 2, memory: 4g}
inputs:
  train: {path: ../data/ratings/train.parquet, mode: stream}
  test: {path: ../data/ratings/test.parquet, mode: stream}
thresholds:
  val_rmse: {max: 0.95}
