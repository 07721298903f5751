"""A run keeps the snapshot that it began with, on the local cluster."""

import shutil
import sys

import pytest
from typer.testing import CliRunner

from airflow_tony import InputError
from airflow_tony._errors import NotYetError
from airflow_tony.cli.main import app
from tests.support.catalogs import WINDOW, days, ids_of, write_delta
from tests.support.tables import write

TELLS_ITS_ROWS = """
from airflow_tony.training._data.catalog import Catalog
from airflow_tony.training._data.read_options import ReadOptions

def ids(source):
    catalog = Catalog(source, ReadOptions())
    return [n for piece in catalog.pieces for block in catalog.read(piece, {"id": "int"}) for n in block["id"].tolist()]

copies = sorted(str(file) for file in pathlib.Path(os.environ["TONY_INPUT_COPIED"]).glob("*/*/*"))
tell("rows", [ids("train"), ids(os.environ["TONY_INPUT_VALID"]), [file.split("/")[-3:] for file in copies]])
assert not {"deltalake", "sqlglot"} & set(sys.modules)
sys.exit(1)
"""


def test_a_retry_reads_the_rows_of_its_first_try_and_says_when_their_snapshot_has_expired(local):
    table = write_delta(local.folder / "table", days(1, 2, 3, 4))
    paths = [str(write(local.folder / f"ds={day}/part.parquet", days(day)).parent) for day in (1, 2)]
    inputs = {
        "train": {"table": table, "where": WINDOW},
        "valid": {"table": table, "where": "ds = '2024-01-01' and word = 'w0'"},
        "copied": paths,
    }
    job = local.job(TELLS_ITS_ROWS, inputs=inputs, python=sys.executable, warm_start=False)

    def rows(request):
        assert "exit" in local.finish(job, request=request).failure.message
        return local.told("rows")

    first = rows("scheduled")
    assert first == [ids_of(2, 3, 4), [10], [["0", "ds=1", "part.parquet"], ["1", "ds=2", "part.parquet"]]]
    write_delta(table, days(9))
    assert rows("cleared") == first
    assert "resumes after try 1 (failed): the job is unchanged" in "\n".join(local.said)

    write_delta(table, days(1, 2, 3, 4, first_id=100), "overwrite")
    (local.gate / "rows").unlink()
    assert rows("cleared") == first

    (
        local.folder / "table" / local.record.plan(local.record.claim(3)).inputs["TONY_INPUT_TRAIN"].files[0].name
    ).unlink()
    with pytest.raises(InputError, match=r"Version 1 of the table \S+, which the run reads, has expired") as raised:
        local.submit(job, request="cleared")
    assert not isinstance(raised.value, NotYetError)
    assert rows("cleared again")[0] == ids_of(2, 3, 4, first_id=100)
    assert "starts afresh after try 3 (failed): the inputs changed" in "\n".join(local.said)


def test_a_dry_run_shows_the_snapshot_or_fails_with_the_cause(local):
    write_delta(local.folder / "warehouse/ml/events", days(2, 3, 4))

    def dry_run(**given):
        inputs = {"train": {"table": "ml.events", "catalog": "warehouse", "where": WINDOW, **given}}
        arguments = ["run", local.job_file("", inputs=inputs), "--dry-run", "--root", local.settings["root"]]
        return CliRunner().invoke(app, arguments)

    passed = dry_run()
    assert passed.exit_code == 0 and "Table ml.events: version 0 of" in passed.output
    assert "has no table ml.evnts" in str(dry_run(table="ml.evnts").exception)
    assert "inputs.train: where: dt is an unknown column" in str(dry_run(where="dt = 1").exception)
    shutil.rmtree(local.folder / "warehouse/ml/events/ds=2024-01-02")
    assert "which has been deleted" in str(dry_run().exception)
