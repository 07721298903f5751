"""Spark with Iceberg and Delta, in a process of its own, since their runtimes need their own version of Spark."""

import os
import sys

from demo import jars
from demo.services import QUICK_JVM
from tests.support.installing import install
from tests.support.rig import require

SPARK, ICEBERG, DELTA = "4.1", "1.12.0", "4.4.1"  # the newest Spark that Iceberg has a runtime for
_SESSION = """
import json, sys
from pathlib import Path
from pyspark.sql import SparkSession

folder, metastore, jars = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
settings = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.extraClassPath": f"{jars}/*",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.warehouse.dir": f"{folder}/warehouse",
    "spark.hadoop.hive.metastore.uris": metastore,
    "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
    "spark.hadoop.iceberg.engine.hive.lock-enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.ice.type": "hive",
    "spark.sql.catalog.folders": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.folders.type": "hadoop",
    "spark.sql.catalog.folders.warehouse": f"{folder}/folders",
}
spark = SparkSession.builder.master("local[1]").config(map=settings).enableHiveSupport().getOrCreate()
"""


def spark_command(folder, metastore, program):
    """Arguments for subprocess. `program` is Python that finds `spark` and `folder` set."""
    require("mvn")
    runtime = f"org.apache.iceberg:iceberg-spark-runtime-{SPARK}_2.13:{ICEBERG}"
    runtimes = jars.fetch(folder / "jars", [runtime, *jars.delta_artifacts(SPARK, DELTA)])
    python = install(folder / "venv", sys.executable, f"pyspark=={SPARK}.*", "numpy") / "python"
    variables = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SUBMIT_OPTS": QUICK_JVM, "TZ": "UTC"}
    variables.pop("SPARK_HOME", None)
    return {"args": [python, "-c", _SESSION + program, folder, metastore, runtimes], "cwd": folder, "env": variables}
