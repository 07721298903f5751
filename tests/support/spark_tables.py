# ruff: noqa: F821
"""Has Spark write and change tables of each kind, and keeps the rows that Spark then reads from them.

A program for `spark_command`, which sets `spark` and `folder`.
"""

import pickle
import time
from datetime import datetime, timezone

from pyspark.ml.functions import array_to_vector
from pyspark.sql.functions import array

spark.sql("""
    CREATE TEMPORARY VIEW source AS SELECT id, CAST(id % 7 AS INT) n, CAST(id / 10 AS FLOAT) Ratio,
      IF(id % 5 = 0, NULL, CONCAT('w', id % 4)) word, CAST(id / 8 AS DECIMAL(9, 2)) price, ARRAY(id, id + 1) pair,
      TIMESTAMP'2024-01-01 00:00:00' + MAKE_INTERVAL(0, 0, 0, 0, id) at, ELT(id % 3 + 1, 'a b', 'x/%y=é', NULL) region,
      CAST(DATE_ADD('2024-01-01', CAST(id / 24 AS INT)) AS STRING) ds
    FROM RANGE(96)
""")
COLUMNS = "id BIGINT, n INT, Ratio FLOAT, word STRING, price DECIMAL(9, 2), pair ARRAY<BIGINT>, at TIMESTAMP"
ALL_COLUMNS = f"{COLUMNS}, region STRING, ds STRING"
WINDOW = "ds >= '2024-01-02' AND ds < '2024-01-04'"
FILTERS = [
    None,
    WINDOW,
    f"{WINDOW} AND region IS NULL",
    "region LIKE 'x_%=_' OR NOT (id BETWEEN 10 AND 80)",
    "id > 60 AND word != 'w1' AND price <= 10.13 AND ratio > 6.3",
    "at >= '2024-01-02 06:00:00' AND at < DATE '2024-01-04' AND word NOT IN ('w0', 'w2')",
    "ds >= DATE '2024-01-02' AND ds < TIMESTAMP '2024-01-03 06:00:00'",
]
cases = []


def run(table, *statements):
    for statement in statements:
        spark.sql(statement.replace("$T", table)).collect()


def keep(table, /, filters=FILTERS, as_of=None, **given):
    """`given` is how a job names the table, if not as Spark does in the metastore."""
    for where in filters:
        past = f" TIMESTAMP AS OF '{as_of}'" if as_of else ""
        rows = spark.sql(f"SELECT * FROM {table}{past} WHERE {where or 'true'}").collect()
        named = {"table": table.removeprefix("ice."), "where": where, "as_of": as_of, **given}
        # Where Spark reads through Hive's own classes, as it does Avro, it gives a null partition's name as the value.
        nulled = [{k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in r.asDict().items()} for r in rows]
        for row in (row for row in nulled if "features" in row):
            row["features"] = {"type": 1, "size": None, "indices": None, "values": row["features"].tolist()}
        cases.append((named, nulled))


def now():
    time.sleep(1.1)
    found = datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M:%S")
    time.sleep(0.1)
    return found


FILL = "INSERT INTO $T SELECT * FROM source"
run("", "CREATE DATABASE ml")

for name, stored in {"parquet": "STORED AS PARQUET", "orc": "STORED AS ORC", "avro": "STORED AS AVRO"}.items():
    table, elsewhere = f"ml.hive_{name}", folder / f"elsewhere/{name}"
    run(
        table,
        f"CREATE TABLE $T ({COLUMNS}) PARTITIONED BY (region STRING, ds STRING) {stored}",
        FILL,
        f"ALTER TABLE $T ADD PARTITION (region='moved', ds='2024-01-03') LOCATION '{elsewhere}'",
        "INSERT OVERWRITE $T PARTITION (region='moved', ds='2024-01-03') "
        "SELECT id + 100, n, ratio, word, price, pair, at FROM source WHERE id < 9",
        "ALTER TABLE $T DROP PARTITION (region='a b', ds='2024-01-02')",
        "ALTER TABLE $T ADD COLUMNS (added DOUBLE)",
        "INSERT OVERWRITE $T PARTITION (region='a b', ds='2024-01-03') "
        "SELECT id + 200, n, ratio, word, price, pair, at, 0.5 FROM source WHERE id < 4",
    )
    keep(table)
run(
    "ml.spark_parquet",
    "CREATE TABLE $T USING parquet PARTITIONED BY (day, n) AS SELECT *, DATE(ds) day FROM source WHERE n < 2",
    "ALTER TABLE $T ADD COLUMNS (added INT DEFAULT 5, long BIGINT DEFAULT -1, state STRING DEFAULT 'annulled', "
    "rate DOUBLE DEFAULT 0.1, small FLOAT DEFAULT 0.1, cost DECIMAL(18, 18) DEFAULT 0.123456789012345678, "
    "since TIMESTAMP DEFAULT '2024-01-02 03:04:05', until DATE DEFAULT '2024-01-02', is_new BOOLEAN DEFAULT true, "
    "nothing STRING DEFAULT NULL)",
)
keep("ml.spark_parquet", [None, "day BETWEEN '2024-01-02' AND '2024-01-03' AND n = 1", "added = 5 AND id < 30"])
keep("ml.spark_parquet", ["day >= '2024-01-02 06:00:00+00:00' AND day < '2024-01-04 06:00:00+00:00'"])
keep("ml.spark_parquet", ["at < '2024-01-02T06:00:00+02:00' AND cost = 0.123456789012345678"])
run("ml.spark_flat", "CREATE TABLE $T USING orc AS SELECT *, CAST(at AS TIMESTAMP_NTZ) local FROM source")
keep("ml.spark_flat")
for name, stored in {"orc": "STORED AS ORC", "avro": "STORED AS AVRO", "delta": "USING delta"}.items():
    run(
        table := f"ml.chars_{name}",
        f"CREATE TABLE $T (id INT, code CHAR(5), since DATE, land CHAR(3)) {stored} PARTITIONED BY (land)",
        "INSERT INTO $T VALUES (1, 'ab', DATE '0001-01-01', 'NL'), (2, 'abcde', DATE '1500-03-01', 'USA')",
    )
    keep(table, [None, "code = 'ab'", "code > 'ab'", "code LIKE 'ab_%'", "land != 'NL'", "since = '0001-01-01'"])
vectors = spark.table("source").select("id", array_to_vector(array("ratio", "n")).alias("features"), "ds")
for mode in ("none", "name"):
    run(table := f"ml.vectors_{mode}")
    writer = vectors.writeTo(table).using("delta").tableProperty("delta.columnMapping.mode", mode)
    writer.tableProperty("delta.checkpointInterval", "2").partitionedBy("ds").create()
    run(table, "DELETE FROM $T WHERE id = 30", "DELETE FROM $T WHERE id = 31", "DELETE FROM $T WHERE id = 32")
    keep(table, [WINDOW, "id > 90"])
run(
    "ml.spark_2",
    "SET spark.sql.parquet.datetimeRebaseModeInWrite=LEGACY",
    "CREATE TABLE $T USING parquet AS SELECT id, DATE_ADD('0001-01-01', INT(id * 9000)) since FROM source",
    "RESET spark.sql.parquet.datetimeRebaseModeInWrite",
)
keep("ml.spark_2", [None])
run("", "CREATE VIEW ml.a_view AS SELECT * FROM ml.hive_orc", "CREATE TABLE ml.text (a INT) STORED AS TEXTFILE")

CHANGES = [
    "DELETE FROM $T WHERE id % 11 = 0",
    "UPDATE $T SET word = 'changed' WHERE id % 13 = 0",
    "ALTER TABLE $T RENAME COLUMN n TO number",
    "ALTER TABLE $T DROP COLUMN pair",
    "ALTER TABLE $T ADD COLUMNS (pair ARRAY<BIGINT>, n INT)",
    "INSERT INTO $T SELECT id + 100, n, ratio, word, price, at, region, ds, pair, 9 FROM source WHERE id % 9 = 0",
    "DELETE FROM $T WHERE id % 17 = 0",
]
ON_READ = "'write.delete.mode'='merge-on-read', 'write.update.mode'='merge-on-read'"
for table, partitioning, properties in [
    ("ice.ml.iceberg_v2", "region, ds", f"'format-version'='2', {ON_READ}"),
    ("ice.ml.iceberg_v3", "days(at)", f"'format-version'='3', {ON_READ}"),
    ("folders.ml.iceberg_orc", "months(at), bucket(2, id)", f"'write.format.default'='orc', {ON_READ}"),
    ("folders.ml.iceberg_avro", "ds", "'format-version'='1', 'write.format.default'='avro'"),
]:
    given = {"table": table.removeprefix("folders."), "catalog": f"{folder}/folders"} if "folders" in table else {}
    create = f"CREATE TABLE $T ({ALL_COLUMNS}) USING iceberg PARTITIONED BY ({partitioning})"
    run(table, f"{create} TBLPROPERTIES ({properties})", FILL)
    before = now()
    run(table, *CHANGES, "ALTER TABLE $T ALTER COLUMN number TYPE BIGINT")
    keep(table, **given)
    keep(table, [None, f"{WINDOW} AND n > 2"], before, **given)
run(
    "ice.ml.iceberg_compacted",
    "CREATE TABLE $T USING iceberg PARTITIONED BY (region) AS SELECT * FROM source",
    "ALTER TABLE $T ADD PARTITION FIELD ds",
    FILL.replace("*", "id + 100, n, ratio, word, price, pair, at, region, ds"),
    "CALL ice.system.rewrite_data_files(table => '$T', where => 'region IS NULL', "
    "options => map('rewrite-all', 'true'))",
    "ALTER TABLE $T RENAME COLUMN region TO area",
)
keep("ice.ml.iceberg_compacted", [None, WINDOW, f"{WINDOW} AND area = 'a b'"])
run(
    "ice.ml.iceberg_migrated",
    "CREATE TABLE ml.before_iceberg USING parquet PARTITIONED BY (ds) AS SELECT * FROM source",
    "CALL ice.system.snapshot(source_table => 'spark_catalog.ml.before_iceberg', table => '$T')",
    "ALTER TABLE $T RENAME COLUMN n TO number",
)
keep("ice.ml.iceberg_migrated", [None, "number = 3"])

MAPPED = "'delta.columnMapping.mode'='{}', 'delta.enableDeletionVectors'='true', 'delta.checkpointInterval'='4'"
NEWEST = "'delta.checkpointPolicy'='v2', 'delta.enableInCommitTimestamps'='true', 'delta.enableTypeWidening'='true'"
for table, partitioning, properties in [
    ("ml.delta_names", "PARTITIONED BY (ds)", MAPPED.format("name")),
    ("ml.delta_ids", "", f"{MAPPED.format('id')}, {NEWEST}"),
]:
    run(table, f"CREATE TABLE $T ({ALL_COLUMNS}) USING delta {partitioning} TBLPROPERTIES ({properties})", FILL)
    before = now()
    run(table, *CHANGES, *["ALTER TABLE $T ALTER COLUMN number TYPE BIGINT"] * (not partitioning))
    keep(table, [*FILTERS, "number > 3 AND n IS NULL", "n = 9"])
    keep(table, [None, f"{WINDOW} AND n > 2"], before)
run(
    "ml.delta_plain",
    "CREATE TABLE $T USING delta PARTITIONED BY (region, ds) AS SELECT * FROM source",
    "INSERT INTO $T REPLACE WHERE ds = '2024-01-02' SELECT * FROM source WHERE ds = '2024-01-02' AND n < 4",
    "INSERT INTO $T SELECT id + 100, n, ratio, word, price, pair, at, region, ds FROM source WHERE id % 9 = 0",
    "OPTIMIZE $T WHERE ds = '2024-01-03'",
)
keep("ml.delta_plain", table=f"{folder}/warehouse/ml.db/delta_plain")
run(
    "",
    "CREATE TABLE ml.delta_clone SHALLOW CLONE ml.delta_names",
    "CREATE TABLE ml.delta_twin SHALLOW CLONE ml.delta_plain",
)
keep("ml.delta_clone", [None])
keep("ml.delta_twin", [None])

(folder / "cases.pickle").write_bytes(pickle.dumps(cases))
spark.stop()
