"""Spark reads the scores that were added to its tables on HDFS, and goes on writing to those tables."""

import json
import subprocess
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.catalogs import Reader
from tests.support.metastore import metastore
from tests.support.output_tables import scored
from tests.support.spark_with_tables import spark_command

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("spark_tables")]

ANSWERS_SQL = """
for line in sys.stdin:
    try:
        print("=", json.dumps([list(row) for row in spark.sql(line).collect()], default=str), flush=True)
    except Exception as error:
        print("=", json.dumps(str(error)[:2000]), flush=True)
"""
COLUMNS = "id BIGINT, Prediction DOUBLE, pair ARRAY<DOUBLE>, at TIMESTAMP, price DECIMAL(9, 2), area STRING, ds DATE"
ON_READ = "TBLPROPERTIES ('write.delete.mode'='merge-on-read')"
TABLES = {
    "ml.hive": "STORED AS PARQUET PARTITIONED BY (area, ds)",
    "ml.spark": "USING parquet PARTITIONED BY (area, ds)",
    "ml.delta": "USING delta PARTITIONED BY (area, ds) TBLPROPERTIES ('delta.enableDeletionVectors'='true')",
    "ice.ml.iceberg": f"USING iceberg PARTITIONED BY (area, ds) {ON_READ}",
    "folders.ml.iceberg": f"USING iceberg PARTITIONED BY (area, days(ds)) {ON_READ}",
}
AREA, MOMENT = "x/%y=é 1", datetime(2024, 1, 2, 3, 4, 5)


@pytest.fixture(scope="module")
def spark_sql(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    with metastore(folder) as found:
        command = spark_command(folder, found.uri, ANSWERS_SQL)
        with subprocess.Popen(**command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as spark:

            def sql(statement):
                print(statement, file=spark.stdin, flush=True)
                answer = json.loads(next(line for line in spark.stdout if line.startswith("= "))[2:])
                assert isinstance(answer, list), answer
                return answer

            yield sql, found.uri


@pytest.mark.parametrize("table", TABLES)
def test_spark_reads_the_partition_and_its_own_other_rows(spark_sql, table, yarn):
    sql, catalog_url = spark_sql
    reader = Reader(catalog_url=catalog_url, hadoop_conf_dir=yarn.sandbox.layout.conf)
    folder = reader.backends.file_systems.in_full("hdfs:///scored")
    sql(f"CREATE DATABASE IF NOT EXISTS ml LOCATION '{folder}/ml.db'")
    sql(f"SET spark.sql.catalog.folders.warehouse={folder}/folders")
    sql(f"CREATE TABLE {table} ({COLUMNS}) {TABLES[table]}")
    theirs = f"SELECT id, 0.0, NULL, NULL, NULL, '{AREA}', DATE_ADD('2024-01-01', INT(id / 3)) FROM RANGE"
    sql(f"INSERT INTO {table} {theirs}(6)")
    if has_deletes := "TBLPROPERTIES" in TABLES[table]:
        sql(f"DELETE FROM {table} WHERE id IN (1, 4)")
    given = {"output_catalog": f"{folder}/folders"} if "folders" in table else {}
    for day, first in [("02", 100), ("03", 200), ("03", 300)]:
        rows = {"id": [first, first + 1], "prediction": pa.array([0.5] * 2, pa.float32()), "pair": [[1.0, 2.0]] * 2}
        rows |= {"at": [MOMENT] * 2, "price": [Decimal("1.5")] * 2}
        name, partition = ".".join(table.split(".")[-2:]), {"ds": f"2024-01-{day}", "area": AREA}
        scored(reader, name, pa.table(rows), partition, overwrite=day == "02", **given)()
    sql(f"REFRESH TABLE {table}")
    sql(f"INSERT INTO {table} {theirs}(9, 10)")
    ids = [0, *[1] * (not has_deletes), 2, 9, 100, 101, 300, 301]
    assert [row[0] for row in sql(f"SELECT id FROM {table} ORDER BY id")] == ids
    assert sql(f"SELECT * FROM {table} WHERE area = '{AREA}' AND ds = '2024-01-03' AND id > 300") == [
        [301, 0.5, [1.0, 2.0], str(MOMENT), "1.50", AREA, "2024-01-03"]
    ]
    files = [row[0] for row in sql(f"SELECT DISTINCT input_file_name() FROM {table} WHERE id >= 100")]
    assert len(files) == 4 and all(file.startswith(folder) for file in files)
