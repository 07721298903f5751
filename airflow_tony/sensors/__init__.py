"""Sensors."""

from airflow_tony.sensors._input import TonyInputSensor
from airflow_tony.sensors._job import TonyJobSensor

__all__ = ["TonyInputSensor", "TonyJobSensor"]
