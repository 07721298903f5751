"""The executor's process: one connection to the coordinator, and a thread that carries out its orders."""

import asyncio
import os
import signal
import sys
import traceback

from airflow_tony.runtime import protocol
from airflow_tony.runtime.connection import (
    CONNECTION_ERRORS,
    GREETING_SECONDS,
    Assignment,
    Connection,
    executors_tls_context,
)
from airflow_tony.runtime.executor.process.tree import adopt_orphans, kill_descendants
from airflow_tony.runtime.executor.runner import OrderRunner


async def _serve() -> None:
    connection = await Connection.open(os.environ["TONY_COORDINATOR"], executors_tls_context(server=False))
    connection.send(protocol.Hello(os.environ["TONY_CONTAINER"], os.environ["TONY_HOST"]))
    loop = asyncio.get_running_loop()

    def send_from_thread(report: protocol.Report) -> None:
        loop.call_soon_threadsafe(connection.send, report)

    assignment = await connection.receive(Assignment, GREETING_SECONDS)
    runner = OrderRunner(assignment, send_from_thread)
    beat_seconds = protocol.beat_seconds(len(assignment.plan.tasks), assignment.plan.policy.heartbeat_seconds)

    def beat() -> None:
        runner.beat()  # by the same queue, so that it overtakes no report
        loop.call_later(beat_seconds, beat)

    beat()
    while True:
        runner.take(await connection.receive(protocol.Order, assignment.plan.policy.heartbeat_seconds))


def _exit(status: int) -> None:
    try:
        kill_descendants()
        sys.stdout.flush()
    finally:
        os._exit(status)


def main() -> None:
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: _exit(128 + signal.SIGTERM))
    try:
        asyncio.new_event_loop().run_until_complete(_serve())
    except EOFError:  # the coordinator has released this container, or has ended
        _exit(0)
    except CONNECTION_ERRORS as error:
        print(f"Lost the coordinator at {os.environ['TONY_COORDINATOR']}: {error!r}")
    except Exception:
        traceback.print_exc()
    finally:
        _exit(1)


if __name__ == "__main__":
    main()
