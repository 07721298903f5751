"""A sandbox of its own for each benchmark."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from airflow_tony import Client
from airflow_tony.cli.sandbox.jars import fetch_jars
from airflow_tony.cli.sandbox.sandbox import Sandbox


@contextmanager
def sandbox_client(nodes: int, network: AbstractContextManager[object] | None = None) -> Iterator[Client]:
    """`network` enters a namespace with no way out, so the jars are fetched before."""
    with tempfile.TemporaryDirectory(prefix="tony-bench-") as home:
        os.environ["TONY_HOME"] = home
        sandbox = Sandbox(Path(home))
        fetch_jars(sandbox.layout.jars, sandbox.layout.mode.hadoop, lambda _: None)
        with network or nullcontext():
            try:
                sandbox.up(nodes=nodes)
                os.environ.update(sandbox.variables())
                yield Client("yarn", "hdfs:///benchmark")
            finally:
                sandbox.down()
