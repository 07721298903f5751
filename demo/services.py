"""The sandbox and Airflow, with the examples loaded and the connection made."""

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from airflow_tony._backends.clusters.yarn.master import QUICK_START
from airflow_tony.cli.sandbox.sandbox import Sandbox
from demo import jars
from demo.airflow_server import AirflowServer

CHECKOUT = Path(__file__).resolve().parent.parent
QUIET_SECONDS = 15
QUICK_JVM = " ".join(QUICK_START)
SPARK_VERSION, DELTA_VERSION = "4.3", "4.5.0"


class Progress:
    """Prints lines with the time since the start."""

    def __init__(self) -> None:
        self._began = self._reported_at = time.monotonic()

    def report(self, text: str) -> None:
        self._reported_at = time.monotonic()
        minutes, seconds = divmod(int(self._reported_at - self._began), 60)
        print(f"{minutes}:{seconds:02}  {text}", flush=True)

    def report_if_quiet(self, text: str) -> None:
        if time.monotonic() - self._reported_at > QUIET_SECONDS:
            self.report(text)


@contextmanager
def running_services(progress: Progress) -> Iterator[tuple[Sandbox, AirflowServer]]:
    """Stops what it has started. Airflow begins with an empty database, and HDFS keeps its files."""
    # Whatever cluster this shell points at, the demo uses only its own.
    for name in [name for name in os.environ if name.startswith(("TONY_", "HADOOP_", "YARN_", "SPARK_"))]:
        if name != "TONY_HOME":
            del os.environ[name]
    home = Path(os.environ.get("TONY_HOME") or CHECKOUT / ".demo").resolve()
    os.environ["TONY_HOME"] = str(home)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sandbox = Sandbox(home, progress.report)
    with ExitStack() as started:
        if sandbox.up():
            started.callback(sandbox.down)
            started.callback(progress.report, "Stopping HDFS and YARN")
        airflow = AirflowServer(home / "airflow", CHECKOUT / "dags/examples", _airflow_variables(sandbox, home))
        progress.report(f"YARN is at {sandbox.urls()['YARN']}. Starting Airflow at {airflow.url}")
        started.callback(airflow.stop)
        started.callback(progress.report, "Stopping Airflow")
        airflow.start()
        extra = json.dumps({"cluster": "yarn", "hadoop_conf_dir": str(sandbox.layout.conf)})
        airflow.api("POST", "connections", {"connection_id": "tony_default", "conn_type": "tony", "extra": extra})
        yield sandbox, airflow


def _airflow_variables(sandbox: Sandbox, home: Path) -> dict[str, str]:
    pyspark = find_spec("pyspark")
    assert pyspark and pyspark.origin
    delta = jars.fetch(home / f"delta-{DELTA_VERSION}", jars.delta_artifacts(SPARK_VERSION, DELTA_VERSION))
    spark_settings = {
        **{f"spark.{part}.extraClassPath": f"{delta}/*" for part in ("driver", "executor")},
        "spark.yarn.jars": f"local:{Path(pyspark.origin).parent}/jars/*",  # the sandbox's nodes share this disk
        "spark.pyspark.python": sys.executable,  # which has pyarrow and pandas
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        **{f"spark.{part}.extraJavaOptions": QUICK_JVM for part in ("driver", "executor", "yarn.am")},
    }
    (home / "spark").mkdir(parents=True, exist_ok=True)
    (home / "spark/spark-defaults.conf").write_text(
        "".join(f"{key} {value}\n" for key, value in spark_settings.items())
    )
    return {
        **sandbox.variables(),
        "HADOOP_CLASSPATH": sandbox.layout.classpath,
        "FLINK_PYTHON": str(CHECKOUT / ".venv-flink/bin/python"),
        "SPARK_CONF_DIR": str(home / "spark"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "yarn"}),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "true",
    }
