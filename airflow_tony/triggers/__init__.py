"""What a deferred task leaves with the triggerer. Airflow's database holds these classes' names and arguments."""

from airflow_tony.triggers._input import TonyInputTrigger
from airflow_tony.triggers._job import TonyJobTrigger
from airflow_tony.triggers._sensor import TonySensorTrigger

__all__ = ["TonyInputTrigger", "TonyJobTrigger", "TonySensorTrigger"]
