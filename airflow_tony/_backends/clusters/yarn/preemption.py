"""Reads the notice that YARN gives an application master before it preempts a container.

skein's master drops that part of the ResourceManager's answer. Hadoop's RPC client can log each answer, so the master
gets a logging configuration that writes those with a notice to a file in its own private folder.
"""

import re
from pathlib import Path

LOGGING_FILE = "tony-preemption.properties"
_NOTICES_FILE = "preemption-notices"
_NOTICE = "preempt {"
_SERIAL_BITS = 40  # of a container's id. The ResourceManager's epoch is above them

LOGGING = f"""\
log4j.rootLogger=INFO, console
log4j.logger.com.anaconda.skein.shaded=WARN
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.Target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{{ISO8601}} %p %c{{1}}: %m%n
log4j.appender.notices=org.apache.log4j.FileAppender
log4j.appender.notices.File={_NOTICES_FILE}
log4j.appender.notices.layout=org.apache.log4j.SimpleLayout
log4j.appender.notices.filter.1=org.apache.log4j.varia.StringMatchFilter
log4j.appender.notices.filter.1.StringToMatch={_NOTICE}
log4j.appender.notices.filter.2=org.apache.log4j.varia.DenyAllFilter
""" + "".join(
    # The calls hold tokens, so they must not reach the console.
    f"log4j.logger.org.apache.hadoop.ipc.{engine}=TRACE, notices\n"
    f"log4j.additivity.org.apache.hadoop.ipc.{engine}=false\n"
    for engine in ("ProtobufRpcEngine", "ProtobufRpcEngine2")
)


class PreemptionNotices:
    def __init__(self, masters_folder: Path) -> None:
        self._file = masters_folder / _NOTICES_FILE
        self._offset = 0

    def new_serials(self) -> set[int]:
        """The numbers that end the containers' ids."""
        if not self._file.exists():
            return set()
        with self._file.open("rb") as file:
            file.seek(self._offset)
            lines, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(lines + newline)
        notices = (line.partition(f" {_NOTICE}")[2] for line in lines.decode(errors="replace").splitlines())
        ids = (each for notice in notices for each in re.findall(r"container \{ id \{.*?\} id: (\d+) \}", notice))
        return {int(each) % 2**_SERIAL_BITS for each in ids}
