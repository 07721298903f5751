"""Filters, windows of days and lists of paths."""

import random
import sqlite3
import sys
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from airflow_tony import InputError, Job
from airflow_tony._backends.row_filter import matches
from airflow_tony._backends.storage.local import LocalStore
from airflow_tony._core.inputs.where import constant_text, for_schema, parse
from airflow_tony._core.inputs.window import missing_days, name_days
from airflow_tony._errors import NotYetError, UnusableInputError
from tests.support.catalogs import WINDOW, Reader, days, ids_of
from tests.support.tables import write


def kept(where, rows):
    return rows.filter(matches(for_schema(parse(where), rows.schema), rows))["id"].to_pylist()


def test_a_filter_keeps_the_rows_that_a_database_keeps():
    draw = random.Random(18)
    values = {"n": [None, -1, 0, 2], "x": [None, -0.5, 0.0, 2.25], "s": [None, "", "ab", "b"]}
    rows = [{"id": i, **{name: draw.choice(each) for name, each in values.items()}} for i in range(200)]
    database = sqlite3.connect(":memory:")
    database.execute("create table t (id, n, x, s)")
    database.executemany("insert into t values (:id, :n, :x, :s)", rows)

    def condition(depth):
        if depth:
            form = draw.choice(["({} and {})", "({} or {})", "not {}", "{} or {} and {}"])
            return form.format(*(condition(draw.randrange(depth)) for _ in range(3)))
        name = draw.choice(list(values))
        a, b = (repr(draw.choice(values[name if name == "s" else draw.choice("nx")][1:])) for _ in range(2))
        compare, no = draw.choice(["=", "!=", "<>", "<", "<=", ">", ">="]), draw.choice(["", "not"])
        forms = [f"{name} {compare} {a}", f"{a} {compare} {name.upper()}", f"{name} {no} between {a} and {b}"]
        return draw.choice([*forms, f"{name} {no} in ({a}, {b})", f"{name} is {no} null", f"s {no} like '_b%'"])

    table = pa.Table.from_pylist(rows)
    for where in (condition(3) for _ in range(150)):
        assert kept(where, table) == [id_ for (id_,) in database.execute(f"select id from t where {where}")], where


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("day = DATE '2024-01-02'", [1]),
        ("day < '2024-01-02 06:00:00'", [0]),
        ("day >= '2024-01-02 06:00:00+00:00'", [1]),
        ("day = '2024-01-01T23:00:00-01:00'", [0]),
        ("day < TIMESTAMP '2024-01-02 06:00:00'", [0, 1]),
        ("at >= CAST('2024-01-02 06:00:00' AS DATE)", [1]),
        ("text <= DATE '2024-01-01'", [0]),
        ("text = TIMESTAMP '2024-01-02 00:00:00'", [1]),
        ("large = 12345678901234567890123", [1]),
        ("large > 12345678901234567890122.5", [1]),
        ("unsigned > 1", [1]),
        ("long = -9223372036854775808", [0]),
        ("long = 9007199254740993.0", [1]),
        ("x != 'NaN'", [0]),
        ("x >= 'NaN'", [1]),
        ("at >= '2024-01-02'", [1]),
        ("at < TIMESTAMP '2024-01-02T03:00:00+02:00'", [0]),
        ("price = 0.1", [0]),
        ("day like '2024-%-01'", [0]),
        ("flag", [0]),
        ("not flag", [1]),
        ("`the hour` = 5", [0]),
        ("x > 1e300", [1]),
        ("id = '1'", [1]),
    ],
)
def test_a_value_is_compared_in_the_type_of_its_column(where, expected):
    rows = {
        "id": [0, 1],
        "day": [date(2024, 1, 1), date(2024, 1, 2)],
        "at": pa.array([datetime(2024, 1, 1, 23), datetime(2024, 1, 2, 2)], pa.timestamp("ns", "UTC")),
        "price": [Decimal("0.10"), Decimal("0.11")],
        "large": [Decimal(12345678901234567890122), Decimal(12345678901234567890123)],
        "unsigned": pa.array([1, 2**64 - 1], pa.uint64()),
        "long": [-(2**63), 2**53 + 1],
        "text": ["2024-01-01 23:00:00", "2024-01-02"],
        "flag": [True, False],
        "the hour": ["05", "12"],
        "x": [1.0, float("nan")],
    }
    assert kept(where, pa.table(rows)) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("ds >= 2024-01-02", "cannot use ds >= 2024 - 01 - 02 in .* in quotes"),
        ("ds >=", "is not valid SQL"),
        ("ds = 'a", "is not valid SQL"),
        ("id = 1; DROP TABLE t", "must be one condition"),
        ("id in (select 1)", "cannot use"),
        ("year(ds) = 2024", "cannot use"),
        ("id = word", "cannot use"),
        ("id NOT IN (1, NULL)", "cannot use .* Test for it with IS NULL"),
        ("word = 'it''s'", "for a quote within it"),
        ("__import__('os').getcwd()", "cannot use"),
        ("(" * 2000 + "id = 1" + ")" * 2000, "is not valid SQL"),
        ("wrod = 'a'", "wrod is an unknown column. Did you mean word?"),
        ("id = 'abc'", "the column id is int64, and cannot be compared with 'abc'"),
        ("word = true", "cannot be compared"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_filter_is_refused_with_its_cause(where, message):
    with pytest.raises(UnusableInputError, match=message):
        kept(where, days(1))


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        ("x >= DATE '2024-01-02'", "20240101", "cannot be compared with DATE '2024-01-02'"),
        (
            "x < '2024-01-02T00:00:00+02:00'",
            datetime(2024, 1, 1, 23),
            "has no time zone, so write the time without one",
        ),
    ],
)
def test_a_comparison_that_has_no_one_meaning_is_refused(where, value, message):
    with pytest.raises(ValueError, match=message):
        kept(where, pa.table({"id": [0], "x": [value]}))


@pytest.mark.parametrize(
    ("sql", "text"),
    {
        "0L": "0",
        "-5L": "-5",
        "1.5D": "1.5",
        "CAST(7 AS BIGINT)": "7",
        "0.1234567890123456789BD": "0.1234567890123456789",
        "'annulled'": "annulled",
        "DATE '2024-01-02'": "2024-01-02",
        "CAST(NULL AS STRING)": None,
    }.items(),
)
def test_a_column_s_default_is_read_as_spark_spells_it(sql, text):
    assert constant_text(sql) == text


TEXTS = {"ds": ["2024-01-02", "2024-01-05"]}


@pytest.mark.parametrize(
    ("where", "partitions", "expected"),
    [
        ("ds >= '2024-01-01' and ds < '2024-01-07'", TEXTS, "2024-01-01, 2024-01-03 to 2024-01-04, 2024-01-06"),
        ("ds between DATE '2024-01-02' and DATE '2024-01-05'", TEXTS, "2024-01-03 to 2024-01-04"),
        ("at >= '2024-01-01T20:00:00-08:00'", {"at": [datetime(2024, 1, 3, 12)]}, "2024-01-02"),
        ("at >= '2024-01-01 04:00' and at < '2024-01-03 04:00'", {"at": [datetime(2024, 1, 2)]}, "2024-01-03"),
        ("at in ('2024-01-01 06:00', '2024-01-05 06:00')", {"at": [datetime(2024, 1, 1, 6)]}, "2024-01-05"),
        ("ds like '%-02'", TEXTS, ""),
        ("ds = '2024-01-02' or (ds = '2024-01-03' and hr < '00')", {"ds": ["2024-01-02"], "hr": ["06"]}, ""),
        ("ds = '2024-01-02' or (ds = '2024-01-03' and hr < 1)", {"ds": ["2024-01-02"], "hr": [6]}, "2024-01-03"),
        ("ds = DATE '2024-01-02'", {"ds": []}, "2024-01-02"),
        ("ds >= '2024-01-01'", TEXTS, "2024-01-01, 2024-01-03 to 2024-01-04"),
        ("ds <= '2024-01-06' and ds != '2024-01-03'", TEXTS, "2024-01-04, 2024-01-06"),
        ("ds in ('2024-01-02', '2024-01-05', '2024-03-01')", TEXTS, "2024-03-01"),
        ("ds != '2024-01-01'", TEXTS, ""),
        ("ds > '2024-01-01' or id = 1", TEXTS, ""),
        ("ds = '2024-02-29'", {"ds": []}, "2024-02-29"),
        ("ds between 20240130 and 20240201", {"ds": [20240130, 20240201]}, "2024-01-31"),
        ("ds between '2024-01-01' and '2024-01-02'", {"ds": [date(2024, 1, 1)]}, "2024-01-02"),
        ("at between '2024-01-01' and '2024-01-03'", {"at": [datetime(2024, 1, 1, 5)]}, "2024-01-02"),
        ("y = 2024 and m = '02' and d > 27", {"y": [2024], "m": ["02"], "d": [28]}, "2024-02-29"),
        ("shard between 1 and 9", {"shard": [1, 9]}, ""),
        ("ds > '2024-01-01-00' and ds < '2024-01-03-00'", {"ds": ["2024-01-01-05"]}, "2024-01-02"),
        ("dt >= 2024010100 and dt < 2024010400", {"dt": [2024010100, 2024010323]}, "2024-01-02"),
        ("dt >= '2024010112' and dt < '2024010412'", {"dt": ["2024010200", "2024010323"]}, "2024-01-01, 2024-01-04"),
        ("dt between '2024010100' and '2024010300'", {"dt": ["2024010106", "2024010206"]}, ""),
        ("ts >= '20240101T060000' and ts < '20240103T060000'", {"ts": ["20240102T060000"]}, "2024-01-01"),
        ("ts >= '2024-01-01' and ts < '2024-01-03'", {"ts": ["2024-01-01T00:00:00+00:00"]}, "2024-01-02"),
        ("ts >= TIMESTAMP '2024-01-01T00:00:00+00:00' and ts < TIMESTAMP '2024-01-02 00:00:00'", {"ts": []}, ""),
        ("ds between '2024_01_01' and '2024_01_02'", {"ds": ["2024_01_01"]}, "2024-01-02"),
        ("epoch between 1704067200 and 1704326400", {"epoch": [1704067200]}, ""),
        ("account between 2024010100 and 2024010999", {"account": [2024010100, 2024010177]}, ""),
    ],
)
def test_the_days_that_a_window_lacks_are_named(where, partitions, expected):
    assert name_days(missing_days(parse(where), partitions)) == expected


@pytest.fixture
def folders(tmp_path):
    for day in (1, 2, 3, 4, 6):
        write(tmp_path / f"data/ds=2024-01-0{day}/part-0.parquet", days(day).drop_columns("ds"))
    return tmp_path / "data"


def test_a_filter_on_a_path_lists_only_its_partitions_and_leaves_the_rest_to_the_rows(folders, monkeypatch):
    listed, original = [], LocalStore.list
    monkeypatch.setattr(LocalStore, "list", lambda store, path: listed.append(path) or original(store, path))
    (folders / "ds=2024-01-06/part-1.tmp").write_text("is still being written")
    reader = Reader()
    assert reader.plan(path=folders, where=WINDOW, mode="copy").row_filter is None
    assert {path.rpartition("/")[2] for path in listed} == {"data", "ds=2024-01-02", "ds=2024-01-03", "ds=2024-01-04"}
    assert reader.ids(path=folders, where=f"{WINDOW} and WORD = 'w1'") == [21, 31, 41]
    assert reader.ids(path=f"{folders}/ds=*/*.parquet", where="ds = '2024-01-01' and id > 11") == [12, 13]
    with pytest.raises(UnusableInputError, match="wrod is an unknown column"):
        reader.plan(path=folders, where=f"{WINDOW} and wrod = 'w1'")
    with pytest.raises(UnusableInputError, match="Use mode: stream"):
        reader.plan(path=folders, where=f"{WINDOW} and id = 1", mode="copy")


@pytest.mark.parametrize("format", ["parquet", "orc", "avro", "csv"])
def test_a_column_that_files_spell_in_different_cases_is_one_column(tmp_path, format):
    for number, name in enumerate(["word", "Word", "word"]):
        write(tmp_path / f"part-{number}", pa.table({"id": [number, number + 10], name: ["a", "b"]}), format)
    rows = Reader().rows(path=tmp_path, where="WORD = 'a'")
    assert rows == [{"id": number, "word": "a"} for number in range(3)]


HOURS = [f"t=2024-01-0{day} {hour}%3A00%3A00" for day in (1, 2, 3) for hour in ("00", "12")]
CODES = ["c=NL/zip=1011", "c=NL/zip=01011", "c=GB/zip=SW1", "c=GB/zip=1011"]


@pytest.mark.parametrize(
    ("names", "where", "expected"),
    [
        (HOURS, "t >= '2024-01-02T00:00:00+00:00' and t < '2024-01-03T00:00:00+00:00'", [2, 3]),
        (HOURS, "t <= '2024-01-02'", [0, 1, 2]),
        (CODES, "zip = '1011'", [0, 3]),
        (CODES, "zip = 'SW1'", [2]),
        (["v=1.1", "v=1.10", "v=beta"], "v != 'beta' and (v = '1.10' or id = 9)", [1]),
        (["hr=08", "hr=09", "hr=10"], "hr = '9' or id = 0", [0, 1]),
        (["hr=08", "hr=09", "hr=10"], "hr > '9' or id = 9", [2]),
        (["K=1", "k=2", "k=__HIVE_DEFAULT_PARTITION__"], "k = 1 or k is null or id = 9", [0, 2]),
        (["k=1", "k=2"], "k = 3 or id = 1", [1]),
        (["k=12345678901234567890", "k=12345678901234567891"], "k = 12345678901234567890", [0]),
        (["k=16", "k=0x10"], "k = '16'", [0]),
        (["d=2024-02-28", "d=2024-02-30"], "d > '2024-02-28'", [1]),
        (["flag=true", "flag=false", "flag=True"], "flag = true", [0, 2]),
        (["flag=true", "flag=false"], "not flag or id = 9", [1]),
        (["word=x", "word=y"], "word = 'x' or id = 9", [0]),
    ],
)
def test_a_folder_s_key_has_the_type_that_spark_infers_from_all_its_values(tmp_path, names, where, expected):
    for number, name in enumerate(names):
        write(tmp_path / name / "part", pa.table({"id": [number], "word": ["y"]}))
    assert Reader().ids(path=tmp_path, where=where, allow_gaps=True) == expected


def test_a_filter_on_a_column_that_avro_files_lack_is_refused_before_the_run(tmp_path):
    write(tmp_path / "part", days(1), "avro")
    with pytest.raises(UnusableInputError, match="wrod is an unknown column"):
        Reader().plan(path=tmp_path, where="wrod = 'a'")


def test_a_missing_day_stops_the_run_unless_gaps_are_allowed(folders):
    reader, given = Reader(), {"path": folders, "where": "ds between '2024-01-04' and '2024-01-07'"}
    with pytest.raises(NotYetError, match=r"has no data for 2024-01-05, 2024-01-07, .* allow_gaps"):
        reader.plan(**given)
    assert reader.ids(**given, allow_gaps=True) == ids_of(4, 6)
    assert "has no data for 2024-01-05, 2024-01-07" in reader.said[0]
    write(folders / "ds=2024-01-05/part-0.parquet", days(5).drop_columns("ds")[:0])
    with pytest.raises(NotYetError, match="has no data for 2024-01-05, 2024-01-07"):
        reader.plan(**given)
    with pytest.raises(NotYetError, match="has no data for 2024-02-01"):
        reader.plan(path=folders, where="ds = '2024-02-01'", allow_gaps=True)


def test_a_list_of_paths_is_one_input_with_the_partitions_that_its_paths_name(folders):
    reader, paths = Reader(), [f"{folders}/ds=2024-01-0{day}" for day in (6, 2, 5)]
    with pytest.raises(NotYetError, match=r"ds=2024-01-05 does not exist\. .*allow_gaps"):
        reader.plan(path=paths)
    rows = reader.rows(path=paths, allow_gaps=True, mode="stream")
    assert [(row["id"], str(row["ds"])) for row in rows] == [(r["id"], r["ds"]) for r in days(2, 6).to_pylist()]
    assert reader.ids(path=paths, where="ds = '2024-01-06' and id < 62") == [60, 61]
    assert reader.ids(path=f"{folders}/ds=2024-01-0{{4,5}}", allow_gaps=True) == ids_of(4)
    with pytest.raises(UnusableInputError, match="would count twice"):
        reader.plan(path=[folders, paths[0]])


def test_a_missing_extra_is_named(folders, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    for name in ("where", "partition_folders"):
        monkeypatch.delitem(sys.modules, f"airflow_tony._core.inputs.{name}", raising=False)
    with pytest.raises(UnusableInputError, match=r'needs the package sqlglot .* pip install "\.\[filters\]"'):
        Reader().plan(path=folders, where=WINDOW)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"table": "a.b", "path": "c"}, "either path or table"),
        ({"table": "a.b", "mode": "copy"}, "must be stream for a table"),
        ({"path": "c", "as_of": "2024-01-01"}, "as_of: is only for a table"),
        ({"table": "a.b", "as_of": "yesterday"}, "as_of: must be a date"),
        ({"path": "c", "where": "a = 1", "mode": "follow"}, "where: is not for mode: follow"),
        ([], "path: must have 1 to 10,000 paths"),
    ],
)
def test_fields_that_do_not_go_together_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        Job(command="true", inputs={"train": given})
