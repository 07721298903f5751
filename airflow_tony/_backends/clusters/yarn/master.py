"""How skein's application master is sized, tuned and started for a job."""

import hashlib
import importlib.util
import io
import re
import zipfile
from pathlib import Path

from airflow_tony._backends.clusters.yarn import preemption
from airflow_tony._backends.hadoop.configuration import HadoopConfiguration, site_xml
from airflow_tony._backends.storage.location import Location

DIAGNOSTICS_FILE = "stderr"  # YARN puts its end into the diagnostics of a container that fails
STUDY_MIB = 256  # for Optuna, NumPy and the trials' records
_MEMORY_MIB = 768  # skein's JVM and the coordinator
_HEAP_MIB = 128  # skein's own choice
_TASKS_A_STEP, _MIB_A_STEP = 250, 128  # half of it for each of the two
_NODES_VARIABLES = "yarn.nodemanager.admin-env"
_DEFAULT_CLASSPATH = [
    "{{HADOOP_CONF_DIR}}",
    *(
        f"{{{{HADOOP_{part.upper()}_HOME}}}}/share/hadoop/{part}/{jars}"
        for part in ("common", "hdfs", "yarn")
        for jars in ("*", "lib/*")
    ),
]

# For a JVM that lives for seconds or mostly idles, and loads only classes that we trust.
QUICK_START = [
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
]
# By default, YARN kills a container that maps more than 2.1 times its memory. A JVM reserves over 1 GiB unasked.
_SMALL_RESERVES = ["-XX:CompressedClassSpaceSize=64m", "-XX:ReservedCodeCacheSize=32m", "-Xss512k"]
_OWN_FOLDERS = ["-Djava.io.tmpdir=tmp", "-Djava.library.path=."]  # YARN makes tmp, and /tmp may be noexec
_OPTIONS = [*QUICK_START, *_SMALL_RESERVES, *_OWN_FOLDERS, f"-Dlog4j.configuration={preemption.LOGGING_FILE}"]
ONE_ARENA = "MALLOC_ARENA_MAX=1"  # each of glibc's arenas reserves 64 MiB
# Else skein's page fails on Java 17 once it has a link to TensorBoard.
_OPENS = "--add-opens=java.base/java.util=ALL-UNNAMED"

# Hadoop reads a hadoop-site.xml on the class path before its other files, so these hold for skein's master alone.
_SETTINGS = {
    # skein asks YARN for changes at half of this interval, and otherwise every 5 s.
    "yarn.am.liveness-monitor.expiry-interval-ms": 1000,
    # It launches one container at a time, and by default tries a dead node for 3 minutes while all the others wait.
    "yarn.client.nodemanager-connect.max-wait-ms": 6000,
    "yarn.client.nodemanager-connect.retry-interval-ms": 3000,
}
_TLS_LIBRARY = "libcom_anaconda_skein_shaded_netty_tcnative_linux_x86_64.so"


def memory_mib(tasks: int) -> int:
    return _MEMORY_MIB + tasks // _TASKS_A_STEP * _MIB_A_STEP


def command(container_mib: int, folder: Location) -> str:
    """The master deletes `folder` at its end, if that is on the default file system. Otherwise the client does."""
    is_usable = re.fullmatch(r"hdfs:///[\w/.=+@-]+", str(folder), re.ASCII)  # YARN does not quote a command
    options = [*_OPTIONS, _OPENS, f"-Xmx{_heap_mib(container_mib)}m", "-Dskein.log.directory=<LOG_DIR>"]
    log, shown = "<LOG_DIR>/application.master.log", f"<LOG_DIR>/{DIAGNOSTICS_FILE}"
    return (
        f"{ONE_ARENA} {{{{JAVA_HOME}}}}/bin/java {' '.join(options)} com.anaconda.skein.ApplicationMaster "
        f"{folder.path if is_usable else f'.skein/{folder.name}'} >{log} 2>&1 "
        f"|| {{ [ -s {shown} ] || tail -n 20 {log} >{shown}; exit 1; }}"
    )


def classpath(configuration: HadoopConfiguration) -> str:
    hadoops = re.split(r"\s*,\s*", configuration.get("yarn.application.classpath").strip())
    return "<CPS>".join(["{{CLASSPATH}}", "./*", *(list(filter(None, hadoops)) or _DEFAULT_CLASSPATH)])


def java_variables(container_mib: int, configuration: HadoopConfiguration) -> dict[str, str]:
    """The options of `command`, for skein's driver, which writes a command of its own.

    None that the nodes set too: they would join the two values with a colon, and Java would not start.
    """
    wanted = {"JAVA_TOOL_OPTIONS": " ".join(_OPTIONS), "JDK_JAVA_OPTIONS": _OPENS}  # Java 8 ignores the second
    if (heap_mib := _heap_mib(container_mib)) > _HEAP_MIB:
        wanted["_JAVA_OPTIONS"] = f"-Xmx{heap_mib}m"  # only this one wins over skein's command line
    taken = re.findall(r"(?:^|,)\s*(\w+)=", configuration.get(_NODES_VARIABLES))
    return {
        name: value
        for name, value in wanted.items()
        if name not in taken and not configuration.get(f"{_NODES_VARIABLES}.{name}")
    }


def skein_folder() -> Path:
    found = importlib.util.find_spec("skein")
    assert found and found.origin
    return Path(found.origin).parent


def skein_jar() -> Path:
    return skein_folder() / "java" / "skein.jar"


def added_files() -> dict[str, bytes]:
    """What the master needs beside skein's jar, by its name in the container."""
    return {"tony-settings.jar": _settings_jar(), _TLS_LIBRARY: _tls_library()}


def stored_name(name: str, content: bytes) -> str:
    """It begins as `name` does, because the TLS library finds its Java package in the name of its own file."""
    return f"{Path(name).stem}-{hashlib.sha256(content).hexdigest()[:32]}{Path(name).suffix}"


def _tls_library() -> bytes:
    """skein's own asks for libcrypt.so.1, which RHEL 9 may lack, and uses nothing of it. Java prefers this copy."""
    with zipfile.ZipFile(skein_jar()) as jar:
        return jar.read(f"META-INF/native/{_TLS_LIBRARY}").replace(b"\0libcrypt.so.1\0", b"\0libc.so.6\0\0\0\0\0")


def _settings_jar() -> bytes:
    site = site_xml(_SETTINGS, is_final=True)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("hadoop-site.xml"), site)  # with no date, so its digest stays the same
        archive.writestr(zipfile.ZipInfo(preemption.LOGGING_FILE), preemption.LOGGING)
    return content.getvalue()


def _heap_mib(container_mib: int) -> int:
    return _HEAP_MIB + (container_mib - _MEMORY_MIB) // 2
