"""A job gets the rows that Spark reads, from tables that Spark has written and changed."""

import os
import pickle
import subprocess
from datetime import datetime
from itertools import zip_longest

import pytest

from airflow_tony._errors import UnusableInputError
from demo import jars
from demo.services import QUICK_JVM
from tests.support.catalogs import WINDOW, Reader, days, iceberg_table
from tests.support.metastore import free_port, listening, metastore
from tests.support.output_tables import scored
from tests.support.rig import CHECKOUT, require
from tests.support.spark_with_tables import spark_command

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("spark_tables")]

REST_SERVER = [
    "org.apache.iceberg:iceberg-open-api:1.10.1:test-fixtures",
    "org.apache.iceberg:iceberg-core:1.10.1:tests",
    "org.apache.iceberg:iceberg-core:1.10.1",
    "org.apache.hadoop:hadoop-client-api:3.4.2",
    "org.apache.hadoop:hadoop-client-runtime:3.4.2",
    "org.eclipse.jetty:jetty-servlet:11.0.26",
    "org.xerial:sqlite-jdbc:3.50.3.0",
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("spark"), (CHECKOUT / "tests/support/spark_tables.py").read_text()
    with metastore(folder) as found:
        subprocess.run(**spark_command(folder, found.uri, program), check=True)
        yield Reader(catalog_url=found.uri), pickle.loads((folder / "cases.pickle").read_bytes())


def differences(reader, cases):
    for given, expected in cases:
        rows = [
            {name: each.replace(tzinfo=None) if isinstance(each, datetime) else each for name, each in row.items()}
            for row in reader.rows(**given, allow_gaps=True)
        ]
        expected = sorted(expected, key=lambda row: row["id"])
        if rows != expected or list(rows[0]) != list(expected[0]):
            yield given, next((pair for pair in zip_longest(rows, expected) if pair[0] != pair[1]), "column order")


def test_the_rows_equal_spark_s(written):
    reader, cases = written
    assert len(cases) > 80 and all(expected for _, expected in cases)
    assert list(differences(reader, cases)) == []


def test_a_day_that_a_hidden_partition_lacks_is_named(written):
    for given in (each for each, _ in written[1] if "iceberg_v3" in each["table"] or "iceberg_orc" in each["table"]):
        with pytest.raises(ValueError, match="has no data for 2024-01-05 to 2024-01-06,"):
            written[0].plan(**given | {"where": "at >= '2024-01-02' and at < '2024-01-07'"})


@pytest.mark.parametrize(("table", "reason"), [("ml.a_view", "is a view"), ("ml.text", "is stored as TextInputFormat")])
def test_spark_s_views_and_text_tables_are_refused(written, table, reason):
    with pytest.raises(UnusableInputError, match=reason):
        written[0].plan(table=table)


def test_a_table_is_read_through_iceberg_s_own_rest_catalog(tmp_path, monkeypatch):
    from pyiceberg.catalog.rest import RestCatalog

    require("mvn")
    folder = jars.fetch(tmp_path / "jars", REST_SERVER, with_dependencies=True)
    url = f"http://127.0.0.1:{(port := free_port())}"
    variables = {**os.environ, "CATALOG_REST_PORT": str(port), "CATALOG_WAREHOUSE": str(tmp_path)}
    command = ["java", *QUICK_JVM.split(), "-cp", f"{folder}/*", "org.apache.iceberg.rest.RESTCatalogServer"]
    with listening(command, port, tmp_path / "server.log", env=variables):
        catalog = RestCatalog("test", uri=url)
        catalog.create_namespace("lake.ml")
        catalog.register_table("lake.ml.events", iceberg_table(tmp_path / "a", days(1, 2, 3, 4)).metadata_location)
        catalog.load_table("lake.ml.events").delete("id = 21")
        monkeypatch.setenv("CREDENTIAL", "etl:secret")
        reader = Reader(catalog_url=f"{url}?scope=catalog", catalog_credential="env:CREDENTIAL")
        assert reader.ids(table="lake.ml.events", where=f"{WINDOW} and id < 31") == [20, 22, 23, 30]
        with pytest.raises(ValueError, match=r"has no table lake\.ml\.other"):
            reader.plan(table="lake.ml.other")
        commit = scored(reader, "lake.ml.events", days(9), {"ds": "2024-01-09"})
        assert commit() == commit()
        assert reader.ids(table="lake.ml.events", where="ds = '2024-01-09'") == days(9)["id"].to_pylist()
