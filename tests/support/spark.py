"""The Spark that the tests share, on this machine."""

import sys
from contextlib import contextmanager

import pytest

from demo.services import QUICK_JVM
from tests.support.rig import require

SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "3",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "300",
    "spark.driver.extraJavaOptions": QUICK_JVM,
}


@contextmanager
def spark_session():
    from pyspark.sql import SparkSession

    require("java")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.master("local[2,2]").config(map=SETTINGS).getOrCreate() as session:
            yield session
