"""Writes the sandbox's Hadoop configuration, and its `hdfs` and `yarn` commands."""

import getpass
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from airflow_tony._backends.hadoop.configuration import site_xml
from airflow_tony.cli.sandbox import modes
from airflow_tony.cli.sandbox.layout import SandboxLayout
from airflow_tony.cli.sandbox.tls import write_stores

_NODE_MEMORY_MIB = 16 * 1024
_NODE_VCORES = 16

_LOG4J = """\
log4j.rootLogger=${tony.log.level}, console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n
log4j.logger.org.apache.hadoop.util.NativeCodeLoader=ERROR
log4j.logger.org.apache.hadoop.hdfs.server.namenode.FSNamesystem.audit=WARN
# Request logs would hold the delegation tokens in WebHDFS's URLs.
log4j.logger.http.requests=WARN
log4j.logger.datanode.webhdfs=WARN
log4j.logger.com.anaconda.skein=INFO
tony.log.level=WARN
"""


def write_site_files(layout: SandboxLayout, host: str, java_home: Path, port: Callable[[str], int]) -> None:
    """`port` gives the port for a setting's name."""

    def address(key: str) -> str:
        return f"{host}:{port(key)}"

    for file in layout.conf.glob("*.xml"):  # of another mode
        file.unlink()
    for webapp in ("hdfs", "datanode", "static"):  # Maven's jars lack these, and the daemons look for them
        (layout.conf / "webapps" / webapp).mkdir(parents=True, exist_ok=True)
    (layout.conf / "log4j.properties").write_text(_LOG4J)
    parts = [_plain_settings(layout, host, address), *modes.settings(layout, address)]
    files: modes.Files = {}
    for part in (*parts, write_stores(layout, java_home) if layout.mode.https else {}):
        for name, values in part.items():
            files.setdefault(name, {}).update(values)
    for name, values in files.items():
        is_open_to_change = name.endswith("-site.xml") or name == "capacity-scheduler.xml"
        (layout.conf / name).write_bytes(site_xml(values, layout.overrides if is_open_to_change else None))
    _write_commands(layout, java_home)


def _plain_settings(layout: SandboxLayout, host: str, address: modes.Address) -> modes.Files:
    return {
        "core-site.xml": {"hadoop.tmp.dir": layout.nodes / "tmp", **modes.impersonation(getpass.getuser())},
        "hdfs-site.xml": {
            **{key: address(key) for key in (f"dfs.datanode.{part}address" for part in ("", "http.", "ipc."))},
            "dfs.datanode.data.dir": f"file:{layout.hdfs / 'data'}",
            "dfs.datanode.hostname": host,
            "dfs.replication": 1,
            "dfs.heartbeat.interval": "1s",
            "dfs.namenode.safemode.extension": 0,
            "dfs.namenode.safemode.min.datanodes": 1,
            "dfs.namenode.safemode.threshold-pct": 0,  # a block lost in a crash must not hold up the next start
            "dfs.namenode.redundancy.considerLoad": "false",
            # Closing a file often overtakes the DataNode's report of its block, and by default then waits 400 ms.
            "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 10,
            "dfs.client.block.write.locateFollowingBlock.retries": 11,
        },
        "yarn-site.xml": {
            "yarn.resourcemanager.hostname": host,
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
            "yarn.resourcemanager.connect.retry-interval.ms": 500,
            "yarn.resourcemanager.recovery.enabled": "true",
            "yarn.resourcemanager.fs.state-store.uri": f"file:{layout.nodes / 'resourcemanager'}",
            "yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms": 1000,
            "yarn.resourcemanager.scheduler.monitor.enable": "true",
            "yarn.application.classpath": f"{layout.conf},{layout.jars}/*",
            "yarn.scheduler.minimum-allocation-mb": 128,
            "yarn.scheduler.maximum-allocation-mb": _NODE_MEMORY_MIB,
            "yarn.scheduler.maximum-allocation-vcores": _NODE_VCORES,
            # Each NodeManager fills these in from its own system properties.
            "yarn.nodemanager.address": "${tony.node.host}:${tony.node.port}",
            "yarn.nodemanager.localizer.address": "${tony.node.host}:${tony.node.localizer}",
            "yarn.nodemanager.webapp.address": "${tony.node.host}:${tony.node.web}",
            "yarn.nodemanager.local-dirs": f"{layout.nodes}/${{tony.node.name}}",
            "yarn.nodemanager.log-dirs": f"{layout.logs}/containers/${{tony.node.name}}",
            "yarn.nodemanager.hostname": "${tony.node.host}",
            "yarn.nodemanager.resource.memory-mb": _NODE_MEMORY_MIB,
            "yarn.nodemanager.resource.cpu-vcores": _NODE_VCORES,
            "yarn.nodemanager.resource.memory.enforced": "false",  # true leaves the limit to cgroups, which we lack
            "yarn.nodemanager.vmem-pmem-ratio": 1000,  # the default of 2.1 would end any JVM
            "yarn.nodemanager.env-whitelist": "JAVA_HOME,HADOOP_CONF_DIR,PATH,LANG,TZ,CUDA_VISIBLE_DEVICES",
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 99.9,
        },
        "capacity-scheduler.xml": {
            # Either queue may use the whole cluster, and is preempted when the other wants its half.
            "yarn.scheduler.capacity.root.queues": "default,other",
            **{
                f"yarn.scheduler.capacity.root.{queue}.{name}": value
                for queue in ("default", "other")
                for name, value in (("capacity", 50), ("user-limit-factor", 2))
            },
            "yarn.scheduler.capacity.maximum-am-resource-percent": 1,
            "yarn.scheduler.capacity.per-node-heartbeat.multiple-assignments-enabled": "false",  # spreads a gang
            **{
                f"yarn.resourcemanager.monitor.capacity.preemption.{name}": value
                for name, value in (
                    ("monitoring_interval", 1000),
                    ("total_preemption_per_round", 1),
                    ("natural_termination_factor", 1),
                )
            },
        },
    }


def _write_commands(layout: SandboxLayout, java_home: Path) -> None:
    java = shlex.join([str(java_home / "bin" / "java"), *layout.java_options, "-cp", layout.classpath])
    yarn_cli = f"exec {java} org.apache.hadoop.yarn.client.cli"
    _write_command(
        layout.bin / "yarn",
        {
            "classpath": f"echo {shlex.quote(layout.classpath)}",
            "application": f'{yarn_cli}.ApplicationCLI application "$@"',
            "node": f'{yarn_cli}.NodeCLI "$@"',
            "rmadmin": f'{yarn_cli}.RMAdminCLI "$@"',
        },
    )
    _write_command(
        layout.bin / "hdfs",
        {
            "dfs": f'exec {java} org.apache.hadoop.fs.FsShell "$@"',
            "dfsadmin": f'exec {java} org.apache.hadoop.hdfs.tools.DFSAdmin "$@"',
            "haadmin": f'exec {java} org.apache.hadoop.hdfs.tools.DFSHAAdmin "$@"',
        },
    )


def _write_command(path: Path, verbs: Mapping[str, str]) -> None:
    cases = "".join(f"  {verb}) shift; {line} ;;\n" for verb, line in verbs.items())
    usage = f"usage: {path.name} {'|'.join(verbs)} ..."
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\ncase \"$1\" in\n{cases}  *) echo '{usage}' >&2; exit 2 ;;\nesac\n")
    path.chmod(0o755)
