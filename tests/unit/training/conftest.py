import pytest

from airflow_tony.training._data import order as ordering


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(ordering, "_SMALL_ROWS", 0)
    monkeypatch.setattr(ordering, "_FEW_NUMBERS", 64)
    monkeypatch.setattr("airflow_tony.training._data.shuffle._MEMORY_BYTES", 2000)
