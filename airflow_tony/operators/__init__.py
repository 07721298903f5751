"""Operators."""

from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.version_compat import HAS_APPROVALS
from airflow_tony.operators._finish import TonyFinishOperator
from airflow_tony.operators._models import (
    TonyListModelsOperator,
    TonyPromoteOperator,
    TonyRollbackOperator,
    TonyShowModelOperator,
)
from airflow_tony.operators._predict import TonyPredictOperator
from airflow_tony.operators._train import TonyTrainOperator
from airflow_tony.operators._tune import TonyTuneOperator

if TYPE_CHECKING:
    from airflow_tony.operators._approval import TonyApprovalOperator

__all__ = [
    "TonyFinishOperator",
    "TonyListModelsOperator",
    "TonyPredictOperator",
    "TonyPromoteOperator",
    "TonyRollbackOperator",
    "TonyShowModelOperator",
    "TonyTrainOperator",
    "TonyTuneOperator",
]
if HAS_APPROVALS:
    __all__ += ["TonyApprovalOperator"]


def __getattr__(name: str) -> Any:
    if name != "TonyApprovalOperator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not HAS_APPROVALS:
        raise ImportError(f"{name} needs Airflow 3.1 or later. Use TonyPromoteOperator or `tony models promote`.")
    from airflow_tony.operators._approval import TonyApprovalOperator

    return TonyApprovalOperator
