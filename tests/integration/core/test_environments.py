import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from airflow_tony import InputError, TonyError
from airflow_tony._core.packaging.archive import unpack
from airflow_tony._core.packaging.environment import environment_bundle, local_python
from tests.support.installing import conda_prefix
from tests.support.rig import CHECKOUT, PLAIN_PYTHON, require, write_files

pytestmark = pytest.mark.slow

LOOKS_AROUND = """
import greeter, importlib.util, ssl
from airflow_tony import training
tell(TASK, dict(
    tool=subprocess.check_output(["greet"], text=True),
    has_submitters_packages=bool(importlib.util.find_spec("pydantic")),
    prefix=sys.prefix,
    inode=os.stat(greeter.__file__).st_ino,
    paths=sys.path + [line.split()[-1] for line in open(f"/proc/{os.getppid()}/maps")] + os.environ["PATH"].split(":"),
))
"""


@pytest.fixture
def requirements(tmp_path):
    """Names one small package with a script, and needs no registry."""
    info = "greeter-1.dist-info"
    with zipfile.ZipFile(tmp_path / "greeter-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeter.py", "import sys\ndef main(): print(sys.prefix, end='')")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\ngreet = greeter:main\n")
        wheel.writestr("greeter-1.data/data/lib/libgreeter.so.2", "as mkl's")
        wheel.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in (*wheel.namelist(), f"{info}/RECORD")))
    return write_files(tmp_path, {"requirements.txt": "\ufeff./greeter-1-py3-none-any.whl\r\n"}) / "requirements.txt"


@pytest.fixture
def venv(tmp_path, requirements):
    subprocess.run([PLAIN_PYTHON, "-m", "venv", "--without-pip", tmp_path / "my venv"], check=True)
    install = ["-m", "uv", "pip", "install", "-q", "--python", tmp_path / "my venv/bin/python", "-r", requirements]
    subprocess.run([sys.executable, *install], cwd=tmp_path, check=True)
    return tmp_path / "my venv"


def unpacked(environment, target, say=print):
    bundle = environment_bundle(environment, say)
    (target.parent / bundle.name).write_bytes(b"".join(bundle.content()))
    unpack(target.parent / bundle.name, target)
    return target


def test_requirements_are_installed_once_and_unpacked_once_a_node(rig, requirements, home):
    job = rig.job(LOOKS_AROUND, environment=str(requirements), workers=3)
    rig.succeed(job)
    first = [rig.told(f"worker:{number}") for number in range(3)]
    rig.said.clear()
    rig.succeed(job, fresh=True)
    second = [rig.told(f"worker:{number}") for number in range(3)]

    assert not [line for line in rig.said if line.startswith(("Installing", "Packing"))]
    assert len({(seen["prefix"], seen["inode"]) for seen in first + second}) <= 2  # the sandbox has two nodes
    for seen in first:
        assert seen["tool"] == seen["prefix"] and not seen["has_submitters_packages"]
        if rig.sandbox:
            submitters = (str(CHECKOUT), sys.prefix, f"{sys.base_prefix}/lib/python", str(home / "cache"))
            assert [path for path in seen["paths"] if path.startswith(submitters)] == []
            assert not any("/.glibc/" in path for path in seen["paths"])  # this node's own is new enough
            assert not Path(seen["prefix"], ".glibc").exists()
            assert counted_by_yarn(Path(seen["prefix"]).parent) == pytest.approx(size_of(seen["prefix"]), rel=0.1)


def size_of(folder):
    return sum(each.lstat().st_size for each in Path(folder).rglob("*") if each.is_file())


def counted_by_yarn(entry):
    """A NodeManager adds up the lengths of the files that it has fetched into an entry of its cache."""
    (fetched,) = entry.glob("reservation-*.tar")
    assert (fetched / "reserved").stat().st_blocks < 100
    return size_of(fetched)


def uv(*arguments, **options):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True, **options)


def test_a_venv_travels_with_its_interpreter_and_a_copy_of_its_editable_installs(tmp_path, venv):
    hatch = "[build-system]\nrequires = ['hatchling', 'editables']\nbuild-backend = 'hatchling.build'"
    projects = {"by_finder": "", "by_path": hatch, "by_redirect": f"{hatch}\n[tool.hatch.build]\ndev-mode-exact = true"}
    for name, more in projects.items():
        project = f"[project]\nname = '{name}'\nversion = '1'\n{more}"
        write_files(tmp_path / name, {"pyproject.toml": project, f"{name}/__init__.py": ""})
        uv("pip", "install", "--python", venv, "--editable", tmp_path / name)
    node = unpacked(venv, tmp_path / "node")
    for folder in (venv, *(tmp_path / name for name in projects)):
        shutil.rmtree(folder)
    assert (node / "lib/libgreeter.so.2").read_text() == "as mkl's"
    variables = {"PATH": f"{node}/bin"}
    assert subprocess.check_output(["greet"], env=variables, text=True) == str(node)
    script = (
        f"import sys, {', '.join(projects)}; print(*sys.path, *(sys.modules[n].__file__ for n in {list(projects)}))"
    )
    paths = subprocess.check_output(["python", "-Ic", script], env=variables, text=True)
    assert all(path.startswith(str(node)) for path in paths.split())


@pytest.fixture(scope="module")
def conda(tmp_path_factory):
    prefix = conda_prefix(tmp_path_factory.mktemp("conda") / "prefix", "python=3.11")
    write_files(prefix, {"etc/conda/activate.d/mine.sh": 'export ACTIVATED="$CONDA_PREFIX" OVERRIDDEN=conda'})
    return prefix


# OpenSSL has its prefix in a binary, and sysconfig in a script.
LOOKS_AROUND_CONDA = """
import ssl, sysconfig
embedded = [ssl.get_default_verify_paths().openssl_cafile, sysconfig.get_config_var("LIBDIR"), os.environ["ACTIVATED"]]
assert all(path.startswith(sys.prefix) and os.path.exists(path) for path in embedded), embedded
subprocess.run(["pydoc", "len"], check=True, capture_output=True)
print(sys.prefix, os.environ["OVERRIDDEN"])
"""


def test_a_conda_prefix_is_relocated_and_activated_and_its_versions_are_recorded(yarn, conda):
    yarn.succeed(yarn.job(LOOKS_AROUND_CONDA, environment=str(conda), env={"OVERRIDDEN": "job"}))
    (line,) = yarn.log("worker:0")
    assert line.startswith(str(yarn.sandbox.layout.nodes)) and line.endswith(" job")
    assert "\n# conda: openssl 3." in yarn.tony("status", yarn.run, "--packages").stdout


def test_an_archive_of_conda_pack_runs(local, conda):
    import conda_pack

    archive = conda_pack.pack(prefix=str(conda), output=str(local.folder / "conda.tar"), ignore_missing_files=True)
    local.succeed(local.job(LOOKS_AROUND_CONDA, environment=archive))
    assert local.log("worker:0")[0].startswith(str(local.folder))


def test_an_archive_of_venv_pack_runs_where_its_interpreter_is(local, requirements):
    import venv_pack

    subprocess.run([PLAIN_PYTHON, "-m", "venv", "--without-pip", venv := local.folder / "venv"], check=True)
    uv("pip", "install", "--python", venv, "-r", requirements, cwd=local.folder)
    local.succeed(local.job(LOOKS_AROUND, environment=venv_pack.pack(str(venv), str(local.folder / "venv.zip"))))
    assert local.told("worker:0")["tool"].startswith(str(local.folder / "root"))


def test_a_project_is_installed_at_the_versions_of_its_lock_and_these_are_recorded(local):
    project = "[project]\nname = 'mine'\nversion = '1'\nrequires-python = '>=3.10'\ndependencies = ['six{}']\n"
    write_files(local.folder, {"mine/pyproject.toml": project.format("==1.16.0")})
    uv("lock", "--python", PLAIN_PYTHON, cwd=local.folder / "mine")
    write_files(local.folder, {"mine/pyproject.toml": project.format("")})
    local.succeed(local.job("import six", environment=str(local.folder / "mine/uv.lock")))
    assert local.tony("status", local.run, "--packages").stdout.splitlines()[1:] == ["six==1.16.0"]

    (local.folder / "mine/uv.lock").unlink()
    write_files(
        local.folder / "mine",
        {"pyproject.toml": project.format("") + "[build-system]\nrequires = ['setuptools']", "mine.py": ""},
    )
    local.succeed(local.job("import six, mine", environment=str(local.folder / "mine")))
    mine, six = local.tony("status", local.run, "--packages").stdout.splitlines()[1:]
    assert mine == "mine==1" and six != "six==1.16.0"


@pytest.mark.parametrize("cause", ["built for Linux s390x", "GLIBC_9.9.9"])
def test_an_environment_for_another_platform_is_named_with_the_nodes(local, cause):
    if platform.machine() != "x86_64":
        pytest.skip("it alters a program for x86-64")
    program = bytearray(Path(shutil.which("true")).read_bytes())
    if cause.startswith("built"):
        program[18] = 22
    write_files(local.folder, {"environment/bin/python": bytes(program).replace(b"GLIBC_2.2.5", b"GLIBC_9.9.9")})
    (local.folder / "environment/bin/python").chmod(0o755)
    archive = shutil.make_archive(str(local.folder / "packed"), "tar", local.folder / "environment")
    failure = local.finish(local.job("", environment=archive)).failure
    assert failure.kind == "bad_input" and cause in failure.message and "(Linux x86_64, glibc 2." in failure.message


def with_native_wheel(venv, tag):
    """Its library needs a glibc that no machine has."""
    require("gcc")
    packages = next(venv.glob("lib/*/site-packages"))
    source = '#include <stdio.h>\nint greet() { return puts("hello"); }'
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", packages / "fast.so"], input=source.encode(), check=True
    )
    files = {"fast-2.dist-info/WHEEL": f"Tag: cp311-abi3-{tag}\n", "fast-2.dist-info/RECORD": "fast.so,,\n"}
    write_files(packages, {**files, "fast.so": (packages / "fast.so").read_bytes().replace(b"GLIBC_2.", b"GLIBC_9.")})
    return venv


def test_a_wheel_for_another_system_is_named_before_the_submit(local, venv):
    with pytest.raises(InputError, match="environment: the package fast-2 is built for macosx_14_0_arm64"):
        local.client.check(local.job("", environment=str(with_native_wheel(venv, "macosx_14_0_arm64"))))


@pytest.mark.parametrize("role", [{}, {"image": "newer"}], ids=["like the master's node", "unlike it"])
def test_a_wheel_that_needs_a_newer_glibc_is_named_before_a_container_or_else_before_a_script(local, venv, role):
    with_native_wheel(venv, f"manylinux_9_2_{platform.machine()}")
    bundle = shutil.make_archive(str(local.folder / "packed"), "tar", venv)
    status = local.finish(local.job('tell("started")', environment=bundle, roles={"worker": role}, restarts=3))
    assert status.failure.task == ("worker:0" if role else None) and bool(status.tasks[0].host) == bool(role)
    assert (status.failure.kind, status.restarts, list(local.gate.iterdir())) == ("bad_input", 0, [])
    assert "fast-2 cannot run on this node (Linux" in status.failure.message
    assert "fast.so needs GLIBC_9." in status.failure.message


def test_a_package_for_another_platform_is_named_with_the_nodes(local):
    write_files(local.folder, {"code/native.so": b"\xcf\xfa\xed\xfe" + bytes(200)})
    failure = local.finish(local.job("import native", restarts=3)).failure
    assert failure.kind == "cannot_start" and "another platform or C library than the node's (Linux" in failure.message


def test_a_packed_environment_runs_from_disk_or_hdfs_after_its_conda_unpack(rig, venv):
    prefix = unpacked(venv, rig.folder / "environment")
    (prefix / "bin/conda-unpack").write_text("import sys; open(sys.prefix + '/fixed', 'a').write('once')")
    archive = shutil.make_archive(str(rig.folder / "packed"), "tar", rig.folder, "environment")
    if rig.sandbox:
        rig.locate(f"hdfs:///{rig.run}.tar").create([Path(archive).read_bytes()])
        archive = f"hdfs:///{rig.run}.tar"
    rig.succeed(rig.job(LOOKS_AROUND, environment=archive, workers=2))
    assert Path(rig.told("worker:1")["prefix"], "fixed").read_text() == "once"


def test_locally_a_venv_is_used_where_it_lies(local, venv):
    local.succeed(local.job(LOOKS_AROUND, environment=str(venv)))
    assert local.told("worker:0")["prefix"] == str(venv)


@pytest.mark.parametrize("is_own", [False, True])
def test_requirements_come_from_pips_index_unless_they_name_their_own(tmp_path, requirements, monkeypatch, is_own):
    (wheel,), index = tmp_path.glob("*.whl"), (tmp_path / "index").as_uri()
    named, pips = (f"--index-url {index}\ngreeter", f"{index}-empty") if is_own else ("greeter", index)
    files = {"index/greeter/index.html": f'<a href="../../{wheel.name}">{wheel.name}</a>', "named.txt": named}
    write_files(tmp_path, {**files, "pip.conf": f"[global]\nindex-url = {pips}"})
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    assert local_python(tmp_path / "named.txt", print).with_name("greet").exists()


def test_a_changed_local_package_reaches_the_next_run(local):
    project = "[project]\nname = 'mine'\nversion = '1'"
    write_files(local.folder, {"requirements.txt": "-e ./mine", "mine/pyproject.toml": project})
    job = local.job("import mine; print(mine.VALUE)", environment=str(local.folder / "requirements.txt"))
    for value in ("1", "22"):
        write_files(local.folder, {"mine/mine.py": f"VALUE = {value}"})
        local.succeed(job)
    assert local.log("worker:0") == ["1", "22"]


def test_a_home_that_cannot_be_written_is_named_with_the_way_out(local, monkeypatch):
    with (
        monkeypatch.context() as patch,
        pytest.raises(TonyError, match=r"Cannot write to /proc/tony.* Set .* TONY_HOME"),
    ):
        patch.setenv("TONY_HOME", "/proc/tony")
        local.submit(local.job(""))
