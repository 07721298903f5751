"""Tables in a real Hive metastore, which wants Kerberos and encrypts its calls."""

import json

import pyarrow as pa
import pyarrow.orc
import pytest
from hive_metastore import ttypes

from airflow_tony import TonyError
from airflow_tony._backends.storage.local import LocalStore
from airflow_tony._core.inputs.catalogs.metastore import connect
from airflow_tony._errors import NotYetError, UnavailableError, UnusableInputError
from airflow_tony._properties import Properties
from airflow_tony.cli.sandbox.kdc import in_realm
from tests.support.catalogs import WINDOW, Reader, days, iceberg_table, ids_of, write_delta
from tests.support.metastore import free_port, metastore
from tests.support.output_tables import scored
from tests.support.tables import write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("metastore")]

FORMATS = {
    "parquet": "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
    "orc": "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat",
    "text": "org.apache.hadoop.mapred.TextInputFormat",
}


def storage(location, format_="parquet", **options):
    columns = [ttypes.FieldSchema("id", "bigint"), ttypes.FieldSchema("word", "varchar(9)")]
    serde = ttypes.SerDeInfo(parameters=options)
    return ttypes.StorageDescriptor(columns, f"file:{location}", FORMATS[format_], serdeInfo=serde)


def create(client, name, stored, keys=(), kind="EXTERNAL_TABLE", **parameters):
    keys, parameters = [ttypes.FieldSchema(key, "string") for key in keys], {"EXTERNAL": "TRUE", **parameters}
    client.create_table(ttypes.Table(name, "ml", sd=stored, partitionKeys=keys, parameters=parameters, tableType=kind))


@pytest.fixture(scope="module")
def hive(tmp_path_factory):
    """In ml.events, day 3 lies elsewhere, in old Hive's ORC. Day 5 is empty, and day 6 is unfinished."""
    folder = tmp_path_factory.mktemp("hive")
    with metastore(folder, "privacy") as found, in_realm(found.realm):
        found.login = {"principal": "alice", "keytab": found.realm.keytab("alice")}
        found.settings = {**found.login, "catalog_url": found.uri, "metastore_principal": "hive/_HOST"}
        with connect(found.uri, "the test", Reader(**found.settings).backends, Properties("")) as connected:
            found.client = client = connected.client
            client.create_database(ttypes.Database("ml"))
            create(client, "events", storage(folder / "events"), ["ds"])
            for day in range(1, 7):
                location, rows = folder / ("elsewhere" if day == 3 else f"events/{day}"), days(day).drop_columns("ds")
                stored = storage(location, "orc" if day == 3 else "parquet")
                client.add_partition(ttypes.Partition([f"2024-01-0{day}"], "ml", "events", sd=stored))
                if day == 3:
                    pyarrow.orc.write_table(rows.rename_columns(["_col0", "_col1"]), location / "000000_0")
                else:
                    write(location / "000000_0", rows[:0] if day == 5 else rows)
            (folder / "events/6/_temporary").mkdir()
            write(folder / "events/ds=2024-01-02/dropped.parquet", days(9))
            yield found


def test_a_window_is_read_from_its_partitions_wherever_they_lie_and_no_other_is_listed(hive, monkeypatch):
    listed, original = [], LocalStore.list
    monkeypatch.setattr(LocalStore, "list", lambda store, path: listed.append(path) or original(store, path))
    monkeypatch.setenv("HIVE_CONF_DIR", str(hive.conf))  # which names the metastore and its principal
    reader = Reader(**hive.login)
    assert reader.rows(table="ML.Events", where=WINDOW) == days(2, 3, 4).to_pylist()
    assert sorted(path.rpartition("/")[2] for path in listed) == ["2", "4", "elsewhere"]
    assert reader.ids(table="ml.events", where=f"{WINDOW} and word is null") == [23, 33, 43]
    with pytest.raises(NotYetError, match="has no data for 2024-01-05"):
        reader.plan(table="ml.events", where="ds <= '2024-01-05'")
    with pytest.raises(NotYetError, match="events/6 is still being written"):
        reader.plan(table="ml.events")
    with pytest.raises(UnusableInputError, match="keeps no earlier snapshots"):
        reader.plan(table="ml.events", as_of="2024-01-01")


def test_the_metastore_also_names_iceberg_delta_and_spark_tables(hive, tmp_path):
    location = iceberg_table(tmp_path, days(1, 2)).metadata_location
    create(hive.client, "iceberg", storage(tmp_path / "a"), table_type="ICEBERG", metadata_location=location)
    placeholder = storage(tmp_path / "b", "text", path=write_delta(tmp_path / "delta", days(3)))
    create(hive.client, "delta", placeholder, **{"spark.sql.sources.provider": "delta"})
    write(tmp_path / "spark/part-0.parquet", days(4))
    fields = [{"name": "id", "type": "long"}, {"name": "Added", "type": "short", "metadata": {"EXISTS_DEFAULT": "7"}}]
    sparks = {"spark.sql.sources.provider": "parquet", "spark.sql.sources.schema": json.dumps({"fields": fields})}
    create(hive.client, "spark", storage(tmp_path / "c", "text", path=f"file:{tmp_path}/spark"), **sparks)
    reader = Reader(**hive.settings | {"catalog_url": f"thrift://127.0.0.1:{free_port()},{hive.uri}"})
    assert reader.ids(table="ml.iceberg") == ids_of(1, 2)
    assert reader.ids(table="ml.delta") == ids_of(3)
    assert reader.rows(table="ml.spark") == [{"id": id_, "Added": 7} for id_ in ids_of(4)]


def test_a_char_column_is_padded_and_a_collated_one_is_not_compared(hive, tmp_path):
    write(tmp_path / "part-0.parquet", pa.table({"id": [1, 2], "code": ["NL", "USA"], "name": ["a", "A"]}))
    fields = [
        {"name": "id", "type": "long"},
        {"name": "code", "type": "string", "metadata": {"__CHAR_VARCHAR_TYPE_STRING": "char(3)"}},
        {"name": "name", "type": "string", "metadata": {"__COLLATIONS": {"name": "spark.UTF8_LCASE"}}},
    ]
    sparks = {"spark.sql.sources.provider": "parquet", "spark.sql.sources.schema": json.dumps({"fields": fields})}
    create(hive.client, "chars", storage(tmp_path), **sparks)
    reader = Reader(**hive.settings)
    assert reader.rows(table="ml.chars", where="code = 'NL'") == [{"id": 1, "code": "NL ", "name": "a"}]
    assert reader.ids(table="ml.chars", where="code != 'NL  ' or code like 'NL'") == [2]
    with pytest.raises(UnusableInputError, match="name has the collation UTF8_LCASE"):
        reader.plan(table="ml.chars", where="name = 'a'")


def test_scores_become_one_partition_of_a_hive_iceberg_or_delta_table(hive, tmp_path):
    reader, day = Reader(**hive.settings), {"ds": "2024-01-02"}
    create(hive.client, "hive_scores", storage(tmp_path / "hive"), ["ds"])
    location = iceberg_table(tmp_path, days(1)).metadata_location
    create(hive.client, "iceberg_scores", storage(tmp_path / "a"), table_type="ICEBERG", metadata_location=location)
    placeholder = storage(tmp_path / "b", "text", path=write_delta(tmp_path / "delta", days(1)))
    create(hive.client, "delta_scores", placeholder, **{"spark.sql.sources.provider": "delta"})
    scored(reader, "ml.hive_scores", days(1), {"ds": "2024-01-01"})()
    for table in ("ml.hive_scores", "ml.iceberg_scores", "ml.delta_scores"):
        scored(reader, table, days(2, first_id=100), day)()
        commit = scored(reader, table, days(2), day)
        assert commit() == commit()
        assert commit()["snapshot"] == reader.plan(table=table, where="ds = '2024-01-02'").table.snapshot
        assert reader.rows(table=table) == days(1, 2).to_pylist()
    with pytest.raises(UnusableInputError, match="is stored as orc"):
        scored(reader, "ml.events", days(3), {"ds": "2024-01-03"})


def test_what_cannot_be_read_rightly_is_refused_by_name_with_a_line_of_spark(hive, tmp_path):
    create(hive.client, "view", storage(tmp_path), kind="VIRTUAL_VIEW", EXTERNAL="FALSE")
    create(hive.client, "text", storage(tmp_path, "text"))
    create(hive.client, "hudi", storage(tmp_path), **{"spark.sql.sources.provider": "hudi"})
    create(hive.client, "hbase", storage(tmp_path), storage_handler="HBaseStorageHandler")
    acid = storage(tmp_path / "acid", "orc")
    acid.numBuckets, acid.bucketCols, acid.outputFormat = 2, ["id"], FORMATS["orc"].replace("Input", "Output")
    create(hive.client, "acid", acid, kind="MANAGED_TABLE", EXTERNAL="FALSE", transactional="true")
    reasons = {"view": "is a view", "text": "TextInputFormat", "hudi": "Hudi", "hbase": "HBase", "acid": "ACID"}
    for name, reason in reasons.items():
        with pytest.raises(UnusableInputError, match=rf'{reason}.* with .*ml\.{name}"\)\.write\.parquet'):
            Reader(**hive.settings).plan(table=f"ml.{name}")


@pytest.mark.parametrize(
    ("table", "settings", "kind", "message"),
    [
        ("ml.evnts", {}, NotYetError, r"has no table ml\.evnts\. .*Did you mean events\?"),
        ("mll.events", {}, NotYetError, r"mll is an unknown database\. Did you mean ml\?"),
        ("a.b.c", {}, UnusableInputError, "must be database.table"),
        ("ml.events", {"principal": "bob"}, TonyError, "Cannot get a Kerberos ticket .*principal and keytab"),
        ("ml.events", {"metastore_principal": "nobody/_HOST"}, TonyError, "for nobody/127.0.0.1 .* not found"),
        ("ml.events", {"metastore_principal": "HTTP/_HOST"}, UnusableInputError, "refused the Kerberos login of alice"),
        ("ml.events", {"metastore_principal": "none"}, UnavailableError, "If it needs Kerberos, set TONY_METASTORE"),
        ("ml.events", {"catalog_url": None}, UnusableInputError, "there is no catalog"),
    ],
)
def test_a_bad_name_or_credential_is_reported_with_its_cause(hive, table, settings, kind, message):
    with pytest.raises(kind, match=message):
        Reader(**hive.settings | settings).plan(table=table, where=WINDOW)
