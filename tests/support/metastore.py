"""A real Hive metastore, from the jars that pyspark carries, with a Kerberos realm of its own if it is to have one."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from airflow_tony._backends.hadoop.configuration import site_xml
from airflow_tony._host import last_lines
from airflow_tony.cli.sandbox import kdc
from airflow_tony.cli.sandbox.layout import Mode, SandboxLayout
from demo.services import QUICK_JVM
from tests.support.rig import closed_url, eventually, require

# Hive makes all its tables on demand, except those for locks, which an Iceberg commit takes.
_START = """
class Start {
    public static void main(String[] arguments) throws Throwable {
        org.apache.hadoop.hive.metastore.txn.TxnDbUtil.prepDb(new org.apache.hadoop.hive.conf.HiveConf());
        org.apache.hadoop.hive.metastore.HiveMetaStore.main(arguments);
    }
}
"""
# Hive listens on every interface and has no setting for that, so this takes the place of the class that opens the port.
_ON_LOOPBACK = """
package org.apache.hadoop.hive.common.auth;
import org.apache.thrift.transport.TServerSocket;
public class HiveAuthUtils {
    public static TServerSocket getServerSocket(String host, int port) throws Exception {
        return new TServerSocket(new java.net.InetSocketAddress("127.0.0.1", port));
    }
}
"""


@contextmanager
def listening(command, port, log, **options):
    def answers():
        assert process.poll() is None, last_lines(log, 30)
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as process:
        try:
            eventually(answers)
            yield
        finally:
            process.terminate()


def free_port():
    return urlsplit(closed_url()).port


@contextmanager
def metastore(folder, protection=None):
    """`protection` is Hadoop's word for what Kerberos does: authentication, integrity or privacy."""
    require("javac")
    (folder / "conf").mkdir(parents=True, exist_ok=True)
    port, options, core = free_port(), QUICK_JVM.split(), {}
    found = SimpleNamespace(uri=f"thrift://127.0.0.1:{port}", conf=folder / "conf", realm=None)
    site = {
        "javax.jdo.option.ConnectionURL": f"jdbc:derby:{folder}/database;create=true",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.warehouse.dir": folder / "warehouse",
        "hive.async.log.enabled": "false",  # it needs a jar that pyspark lacks
        "datanucleus.connectionPoolingType": "HikariCP",  # pyspark lacks the default one, which locks would use
        "hive.metastore.disallow.incompatible.col.type.changes": "false",  # so that Iceberg may drop a column
        "hive.metastore.server.min.threads": 2,
        "hive.metastore.uris": found.uri,
    }
    with ExitStack() as started:
        if protection:
            require("krb5-config")
            found.realm = realm = SandboxLayout(folder, Mode(kerberos=True))
            kdc.write_realm(realm, kdc_port := free_port())
            kdc.administer(realm, "add_principal", "-randkey", "hive/127.0.0.1")
            kdc.administer(realm, "ktadd", "-k", str(realm.keytab("hive")), "hive/127.0.0.1")
            variables = kdc.kdc_variables(realm)
            started.enter_context(listening(kdc.kdc_command(realm), kdc_port, folder / "kdc.log", env=variables))
            options.append(f"-Djava.security.krb5.conf={realm.krb5_conf}")
            core = {"hadoop.security.authentication": "kerberos", "hadoop.rpc.protection": protection}
            site["hive.metastore.sasl.enabled"] = "true"
            site["hive.metastore.kerberos.principal"] = f"hive/127.0.0.1@{kdc.REALM}"
            site["hive.metastore.kerberos.keytab.file"] = realm.keytab("hive")
        (found.conf / "core-site.xml").write_bytes(site_xml(core))
        (found.conf / "hive-site.xml").write_bytes(site_xml(site))
        jars = Path(find_spec("pyspark").origin).parent / "jars"
        command = [
            "java",
            *options,
            "-Dderby.system.durability=test",
            f"-Dhive.log.dir={folder}",
            "-cp",
            f"{found.conf}:{jars}/*",
        ]
        (folder / "Start.java").write_text(_START)
        (folder / "HiveAuthUtils.java").write_text(_ON_LOOPBACK)
        compiling = ["javac", "-proc:none", "-cp", f"{jars}/*", "-d", found.conf, "Start.java", "HiveAuthUtils.java"]
        subprocess.run(compiling, cwd=folder, check=True)
        command += ["Start", "-p", str(port)]
        started.enter_context(listening(command, port, folder / "metastore.log", cwd=folder))
        yield found
