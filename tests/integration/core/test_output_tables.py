"""Scores as a partition of an Iceberg or Delta table. test_metastore.py has those in a Hive metastore."""

import json
from datetime import date

import pyarrow as pa
import pytest

from airflow_tony import InputError
from airflow_tony._core.job.scoring import Scoring
from airflow_tony._core.output_tables import partitions
from airflow_tony.training import DataError
from tests.support.catalogs import Reader, days, ids_of, write_delta
from tests.support.output_tables import copied, iceberg_at, scored

DAY_1, DAY_2 = {"ds": "2024-01-01"}, {"DS": "2024-01-02"}


@pytest.fixture
def table(request, tmp_path, bucket, monkeypatch):
    """It has the first day."""
    for name, value in bucket.keys.items():
        monkeypatch.setenv(name, value)
    reader = Reader()
    location = reader.backends.file_systems.locate(
        f"s3a://{bucket.name}/t" if "bucket" in request.param else str(tmp_path / "t")
    )
    if "delta" in request.param:
        write_delta(tmp_path / "delta", days(1))
        return copied(tmp_path / "delta", location)
    scored(reader, iceberg_at(location, days(1).schema), days(1), DAY_1)()
    return str(location)


@pytest.mark.parametrize("table", ["delta on a disk", "iceberg in a bucket"], indirect=True)
def test_a_partition_appears_at_its_commit_and_once_however_often_that_is_repeated(table):
    reader = Reader()
    commit = scored(reader, table, days(2).select(["word", "id"]).rename_columns(["WORD", "id"]), DAY_2)
    assert reader.ids(table=table) == ids_of(1)
    added, before = commit(), reader.plan(table=table)
    assert (added["snapshot"], added["partition"]) == (before.table.snapshot, {"ds": "2024-01-02"})
    assert commit() == added and reader.rows(table=table) == days(1, 2).to_pylist()

    scored(reader, table, days(2, first_id=100), DAY_2)()
    assert commit() == added  # a late retry does not undo a later run
    assert reader.ids(table=table) == ids_of(1) + ids_of(2, first_id=100)
    assert reader.rows_of(before) == days(1, 2).to_pylist()


@pytest.mark.parametrize("table", ["delta in a bucket", "iceberg on a disk"], indirect=True)
def test_a_writer_that_loses_a_race_replaces_the_winners_rows_and_keeps_other_partitions(table, monkeypatch):
    reader, check = Reader(), partitions._check_replaceable
    odd = "x/%y=é 1"
    ours = scored(reader, table, days(2, first_id=100), DAY_2)
    rivals = [scored(reader, table, days(2), DAY_2), scored(reader, table, days(3).drop_columns("ds"), {"ds": odd})]

    def after_a_rival(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(partitions, "_check_replaceable", check)
            rivals and rivals.pop()()

    monkeypatch.setattr(partitions, "_check_replaceable", after_a_rival)
    ours()
    assert not rivals and reader.ids(table=table) == ids_of(1, 3) + ids_of(2, first_id=100)
    assert reader.ids(table=table, where=f"ds = '{odd}'") == ids_of(3)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_on_hdfs_the_later_of_two_commits_replaces_the_partition_and_a_late_retry_changes_nothing(yarn, kind, tmp_path):
    reader = Reader(hadoop_conf_dir=yarn.sandbox.layout.conf)
    location = reader.backends.file_systems.locate(f"hdfs:///tables/{yarn.run}")
    if kind == "delta":
        write_delta(tmp_path / "delta", days(1))
        table = copied(tmp_path / "delta", location)
    else:
        scored(reader, table := iceberg_at(location, days(1).schema), days(1), DAY_1)()
    first, second = (scored(reader, table, days(2, first_id=first_id), DAY_2) for first_id in (0, 100))
    added = first()
    assert reader.rows(table=table) == days(1, 2).to_pylist()
    assert second()["snapshot"] != added["snapshot"] and first() == added
    assert reader.ids(table=table) == ids_of(1) + ids_of(2, first_id=100)


def test_rows_of_another_writer_are_replaced_only_on_request(tmp_path):
    reader, table = Reader(), write_delta(tmp_path, days(1))
    late = scored(reader, table, days(2, first_id=100), DAY_2)
    write_delta(tmp_path, days(2))
    for attempt in (late, lambda: scored(reader, table, days(1), DAY_1)):
        with pytest.raises(InputError, match="holds files that no scoring job wrote"):
            attempt()
    scored(reader, table, days(1, first_id=100).drop_columns("word"), DAY_1, overwrite=True)()
    found = pa.Table.from_pylist(reader.rows(table=table))
    assert found["id"].to_pylist() == ids_of(2) + ids_of(1, first_id=100) and found["word"].null_count == 5


def test_a_replaced_file_is_named_in_the_delta_log_as_its_writer_spelled_it(tmp_path):
    reader, table = Reader(), write_delta(tmp_path, days(1))
    first = tmp_path / f"_delta_log/{0:020}.json"
    first.write_text(first.read_text().replace("/part-", "/é+part-"))
    scored(reader, table, days(1, first_id=100), DAY_1, overwrite=True)()
    actions = [json.loads(line) for log in sorted(first.parent.glob("*.json")) for line in log.read_text().splitlines()]
    added, removed = ([each[kind]["path"] for each in actions if kind in each] for kind in ("add", "remove"))
    assert removed == added[:1] and "é+" in added[0] and reader.ids(table=table) == ids_of(1, first_id=100)


def test_an_iceberg_table_may_be_partitioned_by_the_day_of_a_date(tmp_path):
    reader, schema = Reader(), pa.schema({"id": pa.int32(), "p": pa.list_(pa.float64()), "ds": pa.date32()})
    table = iceberg_at(reader.backends.file_systems.locate(str(tmp_path)), schema, "day")
    for first in (0, 2):
        rows = pa.table({"id": [first, first + 1], "p": pa.array([[0.5], [1]], pa.list_(pa.float32(), 1))})
        scored(reader, table, rows, DAY_1)()
    assert reader.rows(table=table) == [{"id": n, "p": [(n - 1) / 2], "ds": date(2024, 1, 1)} for n in (2, 3)]


def test_what_does_not_suit_the_table_is_refused_and_changes_nothing(tmp_path):
    from deltalake import DeltaTable

    reader, table = Reader(), write_delta(tmp_path / "t", days(1))
    checked = write_delta(tmp_path / "checked", days(1))
    DeltaTable(checked).alter.add_constraint({"small": "id < 20"})
    hashed = iceberg_at(reader.backends.file_systems.locate(str(tmp_path / "hashed")), days(1).schema, "bucket[4]")
    for kind, message, changed in [
        (InputError, "needs a value for ds", {"partition": {}}),
        (InputError, "dt is an unknown partition column", {"partition": {"dt": "1"}}),
        (InputError, "no column for the key column flight", {"key_columns": ["id", "flight"]}),
        (InputError, "has a CHECK constraint.*INSERT OVERWRITE", {"table": checked}),
        (InputError, r"is partitioned by bucket\[4\]\(ds\)", {"table": hashed}),
        (InputError, "either output_path or output_table", {"output_path": "scores"}),
        (DataError, "the column prediction, which .* lacks", {"rows": pa.table({"prediction": [0.5, 0.5]})}),
        (DataError, "ds has other values than 2024-01-02", {"rows": days(2, 3)}),
        (DataError, "do not suit the column id", {"rows": pa.table({"id": [0.5, 0.5]})}),
    ]:
        with pytest.raises(kind, match=message):
            scored(reader, **{"table": table, "rows": days(2), "partition": DAY_2, **changed})
    commit = scored(reader, table, days(2), DAY_2)
    write_delta(table, days(1).drop_columns("word"), "overwrite", schema_mode="overwrite")
    with pytest.raises(InputError, match="was altered while the job ran"):
        commit()
    assert reader.ids(table=table) == ids_of(1)
    with pytest.raises(InputError, match="partition: is only for output_table"):
        Scoring(model="m", data="d", output_path="o", partition=DAY_1)
