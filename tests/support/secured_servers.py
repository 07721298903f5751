"""A real HttpFS gateway and a real key server, beside a secured sandbox."""

import subprocess
from contextlib import contextmanager

from airflow_tony._host import reserve_port
from airflow_tony.cli.sandbox import kdc
from airflow_tony.cli.sandbox.jars import fetch_jars, find_java_home
from airflow_tony.runtime.tensorboard.process import is_listening
from tests.support.rig import eventually, write_files
from tests.support.site_files import site_file

VERSION = "3.4.1"


def login(sandbox, user):
    principal = kdc.DAEMONS_PRINCIPAL if user == kdc.DAEMONS_USER else user
    return {"principal": principal, "keytab": str(sandbox.layout.keytab(user))}


def free_port():
    with reserve_port("127.0.0.1") as held:
        return held.getsockname()[1]


def httpfs(layout, folder):
    fetch_jars(folder / "jars", VERSION, print, ["hadoop-hdfs-httpfs", "hadoop-hdfs-client", "hadoop-common"])
    settings = {
        "hadoop.config.dir": layout.conf,
        **{f"proxyuser.{kdc.users()[0]}.{limit}": "*" for limit in ("hosts", "users")},
        "hadoop.authentication.type": "kerberos",
        "hadoop.authentication.kerberos.principal": kdc.DAEMONS_PRINCIPAL,
        "hadoop.authentication.kerberos.keytab": layout.keytab(kdc.DAEMONS_USER),
    }
    write_files(folder, {"conf/httpfs-signature.secret": "for a test"})
    return _serving(layout, folder, "httpfs", "fs.http.server.HttpFSServerWebServer", free_port(), settings)


def key_server(layout, folder, port):
    """It lets the daemons act for users, as WebHDFS needs in an encryption zone."""
    fetch_jars(folder / "jars", VERSION, print, ["hadoop-kms", "hadoop-common"])
    settings = {
        "key.provider.uri": f"jceks://file{folder}/keys.jceks",
        **{f"proxyuser.{kdc.DAEMONS_USER}.{limit}": "*" for limit in ("hosts", "users")},
    }
    allowed = {f"default.key.acl.{each}": "*" for each in ("MANAGEMENT", "GENERATE_EEK", "DECRYPT_EEK", "READ")}
    write_files(folder, {"conf/kms-acls.xml": site_file(allowed), "conf/core-site.xml": site_file({})})
    return _serving(layout, folder, "hadoop.kms", "crypto.key.kms.server.KMSWebServer", port, settings)


@contextmanager
def _serving(layout, folder, prefix, main, port, settings):
    name = prefix.removeprefix("hadoop.")
    settings = {
        **settings,
        **dict.fromkeys(("http.host", "http.hostname"), "127.0.0.1"),
        "http.port": port,
        "authentication.type": "kerberos",
        "authentication.kerberos.principal": kdc.HTTP_PRINCIPAL,
        "authentication.kerberos.keytab": layout.keytab(kdc.DAEMONS_USER),
    }
    settings = {"hadoop.tmp.dir": folder, **{f"{prefix}.{key}": value for key, value in settings.items()}}
    write_files(folder, {f"conf/{name}-site.xml": site_file(settings)})
    folders = {"home": folder, "config": folder / "conf", "log": folder, "temp": folder}
    command = [
        find_java_home() / "bin/java",
        *layout.java_options,
        f"-Djava.io.tmpdir={folder}",
        f"-Dlog4j.configuration=file:{layout.conf}/log4j.properties",
        *(f"-D{name}.{kind}.dir={path}" for kind, path in folders.items()),
        *("-cp", f"{folder}/conf:{folder}/jars/*", f"org.apache.hadoop.{main}"),
    ]
    with subprocess.Popen(command, cwd=folder) as server:
        try:
            eventually(lambda: server.poll() is not None or is_listening("127.0.0.1", port))
            assert server.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
