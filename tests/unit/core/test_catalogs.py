"""Delta and Iceberg tables that their own libraries wrote. test_spark_tables.py compares with Spark."""

import json
import os
import shutil
import struct
import threading
import zlib
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_tony._backends.hadoop.configuration import site_xml
from airflow_tony._core.inputs.catalogs import iceberg_rest
from airflow_tony._errors import NotYetError, UnavailableError, UnusableInputError
from tests.support.catalogs import WINDOW, Reader, days, iceberg_table, ids_of, write_delta
from tests.support.rig import closed_url
from tests.support.tables import write

FIRST_COMMIT = datetime(2024, 2, 1, tzinfo=timezone.utc)


@pytest.fixture
def reader():
    return Reader()


@pytest.fixture
def delta(tmp_path):
    """Version 0, of the first of February, has five days. Version 1, a day later, has another third day."""
    folder = tmp_path / "ml.db/events"
    write_delta(folder, days(1, 2, 3, 4, 6))
    write_delta(folder, days(3, first_id=100), "overwrite", predicate="ds = '2024-01-03'")
    for version in (0, 1):
        os.utime(folder / f"_delta_log/{version:020}.json", (0, FIRST_COMMIT.timestamp() + version * 86400))
    return folder


def commit(folder, version, *actions):
    (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_a_delta_table_gives_its_current_rows_by_path_or_by_name_in_a_warehouse(delta, reader):
    expected = pa.concat_tables([days(2, 4), days(3, first_id=100)]).to_pylist()
    assert reader.rows(table=delta, where=WINDOW) == expected
    assert Reader(catalog_url=str(delta.parents[1])).rows(table="ml.events", where=WINDOW) == expected
    assert reader.said == [f"Table {delta}: version 1 of 2024-02-02 00:00:00 UTC, from which the job reads 3 files"]
    with pytest.raises(NotYetError, match="has no data for 2024-01-05"):
        reader.plan(table=delta, where="ds > '2024-01-01'")
    with pytest.raises(UnusableInputError, match=r"is a Delta Lake table\. .* the input \{\"table\""):
        reader.plan(path=delta, mode="stream")


def test_statistics_leave_files_out_without_making_their_day_a_gap(delta, reader, tmp_path):
    iceberg = iceberg_table(tmp_path / "iceberg", days(1, 2, 3, 4)).metadata_location
    for table in (delta, iceberg):
        plan = reader.plan(table=table, where=f"{WINDOW} and id between 41 and 50")
        assert (len(plan.files), [row["id"] for row in reader.rows_of(plan)]) == (1, [41, 42, 43])


def test_a_delta_table_s_timestamp_stays_an_instant_and_its_timestamp_ntz_a_time_of_day(tmp_path, reader):
    local = datetime(2024, 1, 1, 23)
    rows = pa.table({"id": [1], "at": [local.replace(tzinfo=timezone.utc)], "local": [local], "ds": ["2024-01-01"]})
    table = write_delta(tmp_path, rows)
    assert reader.rows(table=table, where="at > '2024-01-02T00:00:00+02:00'") == rows.to_pylist()


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_delta_table_with_a_vector_of_spark_ml_is_read(tmp_path, reader, has_checkpoint):
    from deltalake import DeltaTable

    vector = {"type": 1, "size": 2, "indices": [0], "values": [0.5]}
    rows = pa.table({"id": [1, 2], "features": [vector] * 2, "ds": ["2024-01-01", "2024-01-02"]})
    table, log = write_delta(tmp_path, rows), tmp_path / "_delta_log"

    def as_vector(metadata):
        schema = json.loads(metadata["schemaString"])
        schema["fields"][1]["type"] = {"type": "udt", "class": "VectorUDT", "sqlType": schema["fields"][1]["type"]}
        return {**metadata, "schemaString": json.dumps(schema)}

    if has_checkpoint:
        write_delta(tmp_path, rows, "overwrite")
        DeltaTable(table).create_checkpoint()
        stored = pq.read_table(checkpoint := next(log.glob("*.checkpoint.parquet")))
        actions = [
            {**each, "metaData": each["metaData"] and as_vector(each["metaData"])} for each in stored.to_pylist()
        ]
        pq.write_table(pa.Table.from_pylist(actions, stored.schema), checkpoint)
    else:
        actions = map(json.loads, (commit := log / f"{0:020}.json").read_text().splitlines())
        changed = ({"metaData": as_vector(each["metaData"])} if "metaData" in each else each for each in actions)
        commit.write_text("\n".join(map(json.dumps, changed)))
    plan = reader.plan(table=table, where="ds = '2024-01-02' and id > 0")
    assert (plan.table.snapshot, reader.rows_of(plan)) == (str(int(has_checkpoint)), rows.to_pylist()[1:])


def test_an_iceberg_partition_of_doubles_keeps_all_their_digits(tmp_path, reader):
    rows = pa.table({"id": [1, 2], "ds": [0.1, 0.2]})
    table = iceberg_table(tmp_path, rows)
    assert reader.rows(table=table.metadata_location, where="ds = 0.1") == [{"id": 1, "ds": 0.1}]
    table.add_files([str(write(tmp_path / "imported.parquet", pa.table({"id": [3], "ds": [0.3]})))])
    with pytest.raises(UnusableInputError, match="has imported files and is partitioned by ds, which is double"):
        reader.plan(table=table.metadata_location)


def test_a_day_is_missed_among_files_from_before_an_iceberg_table_was_partitioned_by_it(tmp_path, reader):
    table = iceberg_table(tmp_path, days(5))
    with table.update_spec() as spec:
        spec.remove_field("ds")
    table.append(days(1, 2, 3))
    with table.update_spec() as spec:
        spec.add_identity("ds")
    assert reader.ids(table=table.metadata_location, where="ds between '2024-01-02' and '2024-01-03'") == ids_of(2, 3)
    with pytest.raises(NotYetError, match="has no data for 2024-01-04, which"):
        reader.plan(table=table.metadata_location, where="ds between '2024-01-02' and '2024-01-05'")


def test_a_day_is_missed_in_an_iceberg_table_that_is_partitioned_by_the_start_of_its_text(tmp_path, reader):
    from pyiceberg.transforms import TruncateTransform

    table = iceberg_table(tmp_path, days(1))
    with table.update_spec() as spec:
        spec.remove_field("ds").add_field("ds", TruncateTransform(len("2024-01")), "month")
    table.add_files([str(write(tmp_path / "month.parquet", days(2, 3)))])
    assert reader.ids(table=table.metadata_location, where="ds between '2024-01-01' and '2024-01-02'") == ids_of(1, 2)
    with pytest.raises(NotYetError, match="has no data for 2024-01-04, which"):
        reader.plan(table=table.metadata_location, where=WINDOW)


def test_a_window_asks_for_an_iceberg_table_s_hidden_day_if_it_includes_its_noon(tmp_path, reader):
    from pyiceberg.transforms import DayTransform

    table = iceberg_table(tmp_path, pa.table({"id": [1], "ds": [datetime(2024, 1, 1, 5)]}))
    with table.update_spec() as spec:
        spec.remove_field("ds").add_field("ds", DayTransform(), "day")
    table.add_files([str(write(tmp_path / "day.parquet", pa.table({"id": [2], "ds": [datetime(2024, 1, 2, 5)]})))])
    assert reader.ids(table=table.metadata_location, where="ds between '2024-01-01' and '2024-01-03'") == [1, 2]
    with pytest.raises(NotYetError, match="has no data for 2024-01-03, which"):
        reader.plan(table=table.metadata_location, where="ds between '2024-01-01' and '2024-01-03 12:00'")


def test_a_backfill_gets_a_delta_table_as_of_its_date_until_that_has_expired(delta, reader):
    from deltalake import DeltaTable

    DeltaTable(delta).create_checkpoint()
    assert reader.ids(table=delta, where=WINDOW, as_of="2024-02-01T23:59:59") == ids_of(2, 3, 4)
    assert reader.plan(table=delta, as_of="2024-02-02").table.snapshot == "1"
    with pytest.raises(UnusableInputError, match=r"no snapshot as of 2024-01-31 .* does not reach back"):
        reader.plan(table=delta, as_of="2024-01-31")
    for name in DeltaTable(delta).vacuum(0, dry_run=True, enforce_retention_duration=False):
        (delta / name).unlink()  # as VACUUM does, when the log is kept for longer than the files
    with pytest.raises(UnusableInputError, match=r"ds=2024-01-03/\S+ has been deleted\. .* expired"):
        reader.plan(table=delta, as_of="2024-02-01")
    (delta / f"_delta_log/{0:020}.json").unlink()
    assert reader.ids(table=delta, where="ds = '2024-01-03'") == ids_of(3, first_id=100)


def test_rows_in_a_deletion_vector_are_left_out_and_an_unknown_feature_is_refused(delta, reader):
    from pyroaring import BitMap64

    log = map(json.loads, (delta / f"_delta_log/{0:020}.json").read_text().splitlines())
    add = next(each["add"] for each in log if "ds=2024-01-02" in each.get("add", {}).get("path", ""))
    data = struct.pack("<I", 1681511377) + BitMap64([0, 2]).serialize()
    file = delta / "ab/deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin"  # the example in Delta's protocol
    file.parent.mkdir()
    file.write_bytes(b"\1" + struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data)))
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1, "sizeInBytes": len(data)}

    def protocol(*features):
        lists = dict.fromkeys(("readerFeatures", "writerFeatures"), features)
        return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **lists}}

    changed = {"add": {**add, "deletionVector": {**vector, "cardinality": 2}}}
    commit(delta, 2, protocol("deletionVectors"), {"remove": {"path": add["path"], "dataChange": True}}, changed)
    assert reader.ids(table=delta, where="ds <= '2024-01-02'") == [*ids_of(1), 21, 23]
    commit(delta, 3, protocol("deletionVectors", "fromTheFuture"))
    with pytest.raises(UnusableInputError, match=r'fromTheFuture.*spark\.read\.format\("delta"\)\.load\('):
        reader.plan(table=delta)


def test_an_iceberg_table_gives_its_rows_after_an_overwrite_and_a_change_of_columns(tmp_path, reader):
    table = iceberg_table(tmp_path, days(1, 2, 3, 4))
    first = table.current_snapshot()
    table.overwrite(days(3, first_id=100), "ds = '2024-01-03'")
    table.delete("id = 21")
    with table.update_schema() as schema:
        schema.rename_column("word", "name")
    with table.update_schema() as schema:
        schema.union_by_name(pa.schema({"word": pa.int64()}))
    rows = reader.rows(table=table.metadata_location, where=WINDOW)
    assert rows == table.scan(WINDOW).to_arrow().sort_by("id").to_pylist() and len(rows) == 11
    assert rows[0] == {"id": 20, "name": "w0", "ds": "2024-01-02", "word": None}

    # As a Hadoop catalog lays it out, with a hint that lags behind, and with the first snapshot in the past.
    folder = Path(table.location().removeprefix("file://"))
    with pytest.raises(UnusableInputError, match="only the catalog of the Iceberg table"):
        reader.plan(table=folder)
    text = Path(table.metadata_location.removeprefix("file://")).read_text()
    (folder / "metadata/v10.metadata.json").write_text(
        text.replace(str(first.timestamp_ms), str(int(FIRST_COMMIT.timestamp() * 1000)))
    )
    shutil.copy(min(folder.glob("metadata/00000-*")), folder / "metadata/v9.metadata.json")
    (folder / "metadata/version-hint.text").write_text("9")
    given = {"table": "ml.events", "catalog": tmp_path, "where": WINDOW}
    assert reader.rows(**given) == rows
    assert reader.rows(**given, as_of="2024-03-01") == days(2, 3, 4).to_pylist()
    assert reader.plan(**given, as_of="2024-03-01").table.snapshot == str(first.snapshot_id)
    with pytest.raises(UnusableInputError, match="no snapshot as of 2024-01-01"):
        reader.plan(**given, as_of="2024-01-01")
    with pytest.raises(NotYetError, match=r"has no table ml\.event\b"):
        reader.plan(table="ml.event", catalog=tmp_path)


def with_delete_file(table, content, positions):
    """pyiceberg writes no delete files, so this adds one to the current snapshot's list of manifests."""
    from pyiceberg import manifest

    class DeletesWriter(manifest.ManifestWriterV2):
        def content(self):
            return manifest.ManifestContent.DELETES

    snapshot, folder = table.current_snapshot(), Path(table.location().removeprefix("file://"))
    (data,) = (task.file for task in table.scan("ds = '2024-01-02'").plan_files())
    path = write(
        folder / "deletes.parquet", pa.table({"file_path": [data.file_path] * len(positions), "pos": positions})
    )
    sizes = {"record_count": len(positions), "file_size_in_bytes": path.stat().st_size}
    file = manifest.DataFile.from_args(
        content=content, file_path=str(path), file_format=data.file_format, partition=data.partition, **sizes
    )
    output = table.io.new_output(f"{folder}/deletes.avro")
    with DeletesWriter(table.spec(), table.schema(), output, snapshot.snapshot_id, "null") as writer:
        writer.add(manifest.ManifestEntry.from_args(status=manifest.ManifestEntryStatus.ADDED, data_file=file))
    manifests, listed = [*snapshot.manifests(table.io), writer.to_manifest_file()], f"{folder}/list.avro"
    with manifest.write_manifest_list(2, table.io.new_output(listed), snapshot.snapshot_id, None, 1, "null") as lists:
        lists.add_manifests(manifests)
    (folder / "metadata/v1.metadata.json").write_text(
        table.metadata.model_dump_json().replace(snapshot.manifest_list, listed)
    )
    return folder


def test_iceberg_s_position_deletes_are_applied_and_its_equality_deletes_are_refused(tmp_path, reader):
    from pyiceberg.manifest import DataFileContent

    def table(name, content, positions):
        return with_delete_file(iceberg_table(tmp_path / name, days(2, 3, 4)), content, positions)

    assert reader.ids(table=table("some", DataFileContent.POSITION_DELETES, [1, 3])) == [20, 22, *ids_of(3, 4)]
    with pytest.raises(NotYetError, match="has no data for 2024-01-02"):
        reader.plan(table=table("all", DataFileContent.POSITION_DELETES, [0, 1, 2, 3]), where=WINDOW)
    with pytest.raises(UnusableInputError, match=r'equality delete files.*format\("iceberg"\).*\.write\.parquet'):
        reader.plan(table=table("equal", DataFileContent.EQUALITY_DELETES, [0]))


def test_a_hudi_table_is_refused_with_the_line_of_spark_that_gets_round_it(tmp_path, reader):
    (tmp_path / ".hoodie").mkdir()
    with pytest.raises(UnusableInputError, match=r'is a Hudi table.*format\("hudi"\).load\(.*\)\.write\.parquet'):
        reader.plan(table=tmp_path)


@pytest.fixture
def rest_catalog(tmp_path):
    """Enough of the protocol to load one table. test_spark_tables.py uses Iceberg's own server."""
    table, release = iceberg_table(tmp_path, days(2, 3, 4)), threading.Event()
    loaded = {"metadata-location": table.metadata_location, "metadata": json.loads(table.metadata.model_dump_json())}
    answers = {
        "/v1/config?warehouse=lake": {"defaults": {}, "overrides": {}},
        "/v1/namespaces/ml/tables/events": loaded,
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.endswith("/hangs"):
                release.wait()
                return
            token = self.headers["Authorization"]
            status = 401 if token != "Bearer s3cret" else 200 if self.path in answers else 404
            error = {"error": {"message": f"No luck with {token}", "type": "Exception", "code": status}}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answers[self.path] if status == 200 else error).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}?warehouse=lake"
        release.set()
        server.shutdown()


def test_a_rest_catalog_gets_its_credential_and_no_message_shows_it(rest_catalog, monkeypatch):
    reader = Reader(catalog_url=rest_catalog, catalog_credential="env:TOKEN")
    monkeypatch.setenv("TOKEN", "s3cret")
    plan = reader.plan(table="ml.events", where=WINDOW)
    assert reader.rows_of(plan) == days(2, 3, 4).to_pylist() and "s3cret" not in str(plan)
    with pytest.raises(NotYetError, match=r"has no table ml\.other: .*Bearer \*\*\*"):
        reader.plan(table="ml.other")
    with pytest.raises(UnusableInputError, match=r"refused access.*Set TONY_CATALOG_CREDENTIAL"):
        reader.plan(table="ml.events", catalog=rest_catalog.replace("127.0.0.1", "localhost"))
    with pytest.raises(UnusableInputError, match="must say where the secret is") as raised:
        Reader(catalog_url=rest_catalog, catalog_credential="id:s3cret").plan(table="ml.events")
    assert "s3cret" not in str(raised.value)
    with pytest.raises(UnavailableError, match="does not answer"):
        reader.plan(table="ml.events", catalog=closed_url())
    monkeypatch.setenv("TOKEN", "wrong")
    with pytest.raises(UnusableInputError, match=r"refused access to ml\.events: .*\*\*\*\. Check TONY_CATALOG_CRED"):
        reader.plan(table="ml.events")
    monkeypatch.setenv("TOKEN", "s3cret")
    monkeypatch.setattr(iceberg_rest, "_SECONDS", 1)
    with pytest.raises(UnavailableError, match="timed out"):
        reader.plan(table="ml.hangs")


def test_a_metastore_that_is_down_is_named_with_the_setting_that_it_came_from(tmp_path, monkeypatch):
    uri = closed_url().replace("http", "thrift")
    (tmp_path / "hive-site.xml").write_bytes(site_xml({"hive.metastore.uris": uri}))
    monkeypatch.setenv("HIVE_CONF_DIR", str(tmp_path))
    for settings, given, advice in (
        ({}, {"catalog": uri}, "the input's `catalog`"),
        ({"catalog_url": uri}, {}, "TONY_CATALOG_URL"),
        ({}, {}, r"hive\.metastore\.uris in hive-site\.xml"),
    ):
        with pytest.raises(UnavailableError, match=f"does not answer. {uri}: .* Check {advice}"):
            Reader(**settings).plan(table="ml.events", **given)
