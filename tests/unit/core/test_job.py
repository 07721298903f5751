import codecs
import pickle
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_tony import InputError, Job, Role
from airflow_tony._core.job.names import check_run_name, new_run_name
from airflow_tony._core.job.units import format_size, parse_duration, parse_size

JOB = "name: délais\ncommand: |\n  echo one\n  echo two\nroles:\n  worker: {instances: 2, memory: 4g}\n"


def read(tmp_path, content, **overrides):
    (tmp_path / "job.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Job.from_yaml(tmp_path / "job.yaml", overrides)


@pytest.mark.parametrize(
    ("text", "mib"),
    [("4g", 4096), ("4G", 4096), ("4 GiB", 4096), ("4GB", 4096), ("4Gi", 4096), ("512m", 512), (" 1.5g ", 1536)],
)
def test_sizes_are_read_as_people_write_them(text, mib):
    assert parse_size(text) == mib


@given(st.integers(1, 10**8))
def test_a_printed_size_reads_back_the_same(mib):
    assert parse_size(format_size(mib)) == mib


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10m", 600), ("1h30m", 5400), ("1.5 Hours", 5400), ("2 min 5 s", 125)]
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"comand": "x"}, "comand: unknown key. Did you mean command?"),
        ({"roles": {"worker": {"instance": 2}}}, "roles.worker.instance: unknown key. Did you mean instances?"),
        ({"inputs": {"a": {"path": "p", "mod": "copy"}}}, "inputs.a.mod: unknown key. Did you mean mode?"),
        ({"roles": {"worker": {"instances": 0}}}, "roles.worker.instances: must be greater than or equal to 1"),
        ({"roles": {"worker": {"instances": True}}}, "roles.worker.instances: must be a whole number"),
        ({"roles": {"worker": {"memory": 4096}}}, "roles.worker.memory: 4096 has no unit, so it could mean"),
        ({"roles": {"worker": {"memory": "1,500m"}}}, "could mark decimals or thousands"),
        ({"roles": {"worker": {"memory": "4k"}}}, "roles.worker.memory: must be between"),
        ({"roles": {"worker": {"instances": 10_001}}}, "more than 10,000"),
        ({"roles": {"../up": {}}}, "roles.../up: must begin with a letter"),
        ({"roles": {"ps": {}}}, "roles: needs a role whose exit ends the job"),
        ({"roles": {"chief": {"instances": 2}}}, "roles.chief.instances: must be 1"),
        ({"stall_timeout": 10}, "stall_timeout: 10 has no unit"),
        ({"timeout": "0s"}, "timeout: must be more than zero"),
        ({"timeout": "soon"}, "timeout: 'soon' is not a duration"),
        ({"command": " "}, "command: must not be empty"),
        ({"command": None}, "command: is required"),
        ({"env": {"A": ["b"]}}, "env.A: must be text"),
        ({"env": {"A": "x" * 100_001}}, "env.A: is longer than"),
        ({"env": {"TF_CONFIG": "{}"}}, "env.TF_CONFIG: is set for each task"),
        ({"environment": "a", "python": "b"}, "either environment or python"),
        ({"inputs": {"a-b": "x", "A_B": "y"}}, "would share a variable"),
        ({"tags": ["a,b"]}, "tags.0: must be up to 100 ASCII characters"),
    ],
)
def test_a_bad_field_is_refused_with_its_name_and_the_cause(fields, message):
    with pytest.raises(InputError) as refused:
        Job(**{"command": "true", **fields})
    assert message in str(refused.value)
    assert str(pickle.loads(pickle.dumps(refused.value))) == str(refused.value)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + JOB.encode(),
        JOB.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + JOB.replace("\n", "\r\n").encode(),
        JOB.encode("utf-16"),
    ],
)
def test_a_job_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    expected = Job(name="délais", command="echo one\necho two\n", roles={"worker": Role(instances=2, memory="4096m")})
    assert read(tmp_path, saved) == expected


def test_values_stay_as_they_were_typed(tmp_path):
    job = read(tmp_path, "command: [echo, 1.10, 1e-3]\nenv: {A: 007, B: no, C: 2013-06-01, D: 10:30, ON: true}")
    assert job.command == ["echo", "1.10", "1e-3"]
    assert job.env == {"A": "007", "B": "no", "C": "2013-06-01", "D": "10:30", "ON": "true"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("command: a\ncommand: b\n", "line 2: command is given twice"),
        ("roles:\n\tworker: {}\n", "Indent with spaces"),
        ("name:\u00a0a\ncommand: b\n", "no-break spaces"),
        ("", "holds no job"),
        ("- a\n", "holds no job"),
        ("name: d\xe9lais\n".encode("latin-1"), "Save it as UTF-8"),
        ("command: !!python/name:os.system\n", "line 1"),
        ("a: " + "[" * 5000, "not plain YAML"),
        ("#" * 300_000, "larger than a job file may be"),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
            "a0: unknown key|more than 10,000 keys",
        ),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_malformed_job_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_paths_are_relative_to_the_job_file(tmp_path):
    job = read(tmp_path, "command: x\ncode: src\ninputs: {a: ../data, b: 'hdfs:///b'}\npython: python3")
    assert (job.code, job.python) == (str(tmp_path / "src"), "python3")
    assert [each.path for each in job.inputs.values()] == [str(tmp_path.parent / "data"), "hdfs:///b"]


def test_an_override_changes_one_role_even_where_two_share_an_anchor(tmp_path):
    job = read(tmp_path, "command: x\nroles: {a: &same {instances: 2}, b: *same}", **{"roles.a.instances": "5"})
    assert [role.instances for role in job.roles.values()] == [5, 2]


def test_an_override_with_no_value_unsets(tmp_path):
    job = read(tmp_path, "command: x\ninputs: {a: p, b: q}\nqueue: ml", **{"inputs.a": None, "queue": None})
    assert (list(job.inputs), job.queue) == (["b"], None)


@pytest.mark.parametrize("name", ["", ".", "..", "../x", "a/b", "/a", "a b", "a\n", "-a", "a:b", "x" * 201])
def test_a_run_name_cannot_leave_its_folder(name):
    with pytest.raises(InputError, match="is not a valid run name"):
        check_run_name(name)


@given(st.text())
def test_any_job_name_gives_a_good_and_new_run_name(job_name):
    assert check_run_name(new_run_name(job_name)) != new_run_name(job_name)


def test_the_read_options_of_a_comparison_keep_their_types_in_a_job_file(tmp_path):
    job = JOB + "inputs: {v: v}\npublish_to: m\ncompare: {data: v, label: y, margins: {auc: 0}, read: %s}\n"
    found = read(tmp_path, job % "{skip_rows: 1, header: True, null_values: [-1], fill: {age: 0.5, zip: 007, c: x}}")
    fill = {"age": 0.5, "zip": "007", "c": "x"}
    assert found.compare.read == {"skip_rows": 1, "header": True, "null_values": ["-1"], "fill": fill}
    assert read(tmp_path, job % "{fill: 0, header: [1, b]}").compare.read == {"fill": 0, "header": ["1", "b"]}
