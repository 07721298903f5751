"""Connects the state machine to sockets, the cluster, the run folder and the clock."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from airflow_tony._backends.clusters.interface import Containers
from airflow_tony._backends.hadoop.tokens import Token
from airflow_tony._core.packaging.wheels import why_tasks_cannot_run
from airflow_tony._core.run_store.history import History
from airflow_tony._core.run_store.plan import Plan, Task
from airflow_tony._core.run_store.records import EXPIRED, Claim, Epoch, State
from airflow_tony._errors import TonyError
from airflow_tony._host import listen_address, reserve_port
from airflow_tony.runtime import protocol
from airflow_tony.runtime.connection import (
    CONNECTION_ERRORS,
    GREETING_SECONDS,
    Assignment,
    Connection,
    encoded,
    tls_context,
)
from airflow_tony.runtime.coordinator.history import HistoryBuilder
from airflow_tony.runtime.coordinator.policy import events
from airflow_tony.runtime.coordinator.policy.input_shares import InputShares
from airflow_tony.runtime.coordinator.policy.sizing import oversized
from airflow_tony.runtime.coordinator.policy.state_machine import InheritedState, StateMachine
from airflow_tony.runtime.coordinator.publisher import Publisher
from airflow_tony.runtime.coordinator.recorder import Recorder
from airflow_tony.runtime.coordinator.usage import ContainerTime
from airflow_tony.runtime.startup import StartupConfig

if TYPE_CHECKING:
    from airflow_tony.runtime.coordinator.listeners import Listeners
    from airflow_tony.runtime.coordinator.policy.study import Study

_TICK_SECONDS = 0.2
_HISTORY_POLLS = 5
_LAST_SAVE_SECONDS = 3600.0  # of the tokens' lifetime, but at most a quarter of it
_TOKENS_EXPIRE = "The application's delegation tokens are near the end of their lifetime. The run needs new ones."
_Result = TypeVar("_Result")


class SupersededError(Exception):
    pass


class Service:
    def __init__(
        self,
        startup: StartupConfig,
        claim: Claim,
        epoch: Epoch,
        plan: Plan,
        containers: Containers,
        recorder: Recorder,
        inherited: InheritedState,
    ) -> None:
        self._startup = startup
        self._claim = claim
        self._epoch = epoch
        self._plan = plan
        self._containers = containers
        self._recorder = recorder
        self._poll_seconds = recorder.poll_seconds
        self._shares = InputShares(plan)
        self._listeners: Listeners | None = None
        self._container_time = ContainerTime(plan)
        now = time.monotonic()
        claimed_at = now - inherited.seconds_used
        self._expires_at = claimed_at + _useful_seconds(startup.address.tokens())
        inherited = replace(inherited, seconds_used=inherited.seconds_used + claim.seconds_before)
        self._machine = self._new_machine(inherited, now)
        self._history = HistoryBuilder(plan.chief, claimed_at, now if epoch.takeover else claimed_at)
        if epoch.takeover:
            self._history.mark("restart", epoch.takeover, now)
        self._tls = tls_context(containers.certificate, containers.key, server=True)
        self._connections: dict[str, Connection] = {}
        self._tasks: dict[str, Task] = {}  # by container, in an elastic job
        self._last_said_after = 0
        self._tensorboard: str | None = None
        self._tensorboard_url: str | None = None
        self._has_changed = asyncio.Event()
        # One thread each keeps the calls in order, and keeps an HDFS outage from holding up YARN.
        self._cluster_thread = ThreadPoolExecutor(1)
        self._store_thread = ThreadPoolExecutor(1)
        self._history_thread = ThreadPoolExecutor(1)
        self._activities: set[asyncio.Future[Any]] = set()

    def _new_machine(self, inherited: InheritedState, now: float) -> "StateMachine | Study":
        return StateMachine(self._plan, inherited, now, Random())

    def _carry_out(self, command: events.RecordForTrial | events.SaveTrial) -> None:
        raise NotImplementedError  # only a study has trials

    def _add_to_history(self, task: Task, report: protocol.Report) -> None:
        self._history.receive(task, report, time.monotonic())

    async def run(self) -> State:
        self._finished: asyncio.Future[events.Finish] = asyncio.get_running_loop().create_future()
        held = reserve_port(listen_address(self._containers.host), within=self._startup.address.ports)
        self._reachable_at = f"{self._containers.host}:{held.getsockname()[1]}"
        server = await asyncio.start_server(self._serve, sock=held, backlog=1024)
        if self._plan.listeners:
            from airflow_tony.runtime.coordinator.listeners import Listeners  # few jobs have any

            soon, application_id = asyncio.get_running_loop().call_soon_threadsafe, self._containers.application_id
            self._listeners = Listeners(self._plan, self._startup, application_id, lambda t: soon(self._log_event, t))
            self._notify_listeners()
        await self._beat_once()  # a run that is already asked to stop gets no container
        if problem := why_tasks_cannot_run(self._plan):
            self._handle(events.StopRequested(problem, "bad_input"))
        for activity in (self._tick, self._ping, self._beat, self._publish, self._keep_history, self._watch_containers):
            self._spawn(activity())
        finish = await self._finished
        server.close()
        for connection in self._connections.values():
            connection.close()  # which ends its executor
        history = self._history_thread.submit(self._recorder.write_history, self._history_now())
        state = replace(self._machine.state(), peaks=self._history.peaks())
        if state.state == "succeeded":  # a failure may have come before the peak
            for advice in oversized(self._plan, state.peaks):
                self._recorder.say(advice, max(finish.outputs.values(), default=self._last_said_after))
        publisher = Publisher(self._startup.address, self._claim, self._plan, self._log_event)
        verdict = await blocking(None, self._recorder.conclude, state, finish, publisher, history.result)
        if self._listeners:
            self._listeners.notify(verdict)
            await blocking(None, self._listeners.finish)
        return verdict

    def _history_now(self) -> History:
        now = time.monotonic()
        return self._container_time.added_to(self._history.history(now), now)

    def _notify_listeners(self) -> None:
        if self._listeners and not self._finished.done():  # the state machine's verdict may yet fail a threshold
            self._listeners.notify(self._machine.state())

    def _log_event(self, text: str) -> None:
        self._recorder.say(text, self._last_said_after)

    def _handle(self, event: events.Event) -> None:
        commands = self._machine.handle(event, time.monotonic())
        self._container_time.note([event, *commands], time.monotonic())
        lines: dict[int, bytes] = {}  # a whole gang gets the same long Launch
        for command in commands:
            match command:
                case events.Allocate(container, task):
                    variables = {"TONY_COORDINATOR": self._reachable_at, "TONY_CONTAINER": container}
                    self._spawn(self._on_cluster(self._containers.start, container, task.role, variables))
                case events.Release(container):
                    self._tasks.pop(container, None)
                    if connection := self._connections.pop(container, None):
                        connection.close()
                    self._spawn(self._on_cluster(self._containers.release, container))
                case events.Send(container, order):
                    if isinstance(order, protocol.Prepare) and order.placement:
                        self._tasks[container] = order.placement.task
                    self._connections[container].send_line(
                        lines.get(id(order)) or lines.setdefault(id(order), encoded(order))
                    )
                case events.Commit() | events.Discard():
                    self._spawn(self._record(command))
                case events.RecordForTrial() | events.SaveTrial():
                    self._carry_out(command)
                case events.LogEvent(text, after_start, kind, origin):
                    if kind in ("start", "restart"):
                        self._history.pace.note_restarts(self._machine.state().restarts)
                    self._history.mark("note" if kind == "stop" else kind, text, time.monotonic())
                    self._recorder.say(text, after_start, kind, origin)
                    self._last_said_after = after_start
                    self._has_changed.set()
                case events.Finish() if not self._finished.done():
                    self._finished.set_result(command)
        # A large gang's tasks change by the thousand, so most of their changes wait for the next tick.
        if any(isinstance(each, events.Tick | events.Recorded | events.LogEvent) for each in (event, *commands)):
            self._notify_listeners()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(reader, writer, self._tls)
        try:
            hello = await _next_message(connection, protocol.Hello, GREETING_SECONDS)
            if not (hello and (task := self._machine.task_awaited_in(hello.container))):
                return
            connection.send(self._assignment(task))
            self._connections[hello.container] = connection
            report = hello
            while report:
                if isinstance(report, protocol.Prepared) and report.tensorboard not in (None, self._tensorboard):
                    self._tensorboard = report.tensorboard
                    self._spawn(self._show_tensorboard())
                self._add_to_history(self._tasks.get(hello.container, task), report)
                self._handle(events.Received(hello.container, report))
                report = await _next_message(connection, protocol.Report, seconds=None)
            self._handle(events.Disconnected(hello.container))
        except Exception as error:
            self._crash(error)
        finally:
            connection.close()

    def _assignment(self, task: Task) -> Assignment:
        address, secrets, plan = self._startup.address, self._startup.secrets, self._shares.plan_for(task)
        application_id, generation = self._containers.application_id, self._claim.generation
        return Assignment(address, application_id, generation, self._epoch, task, plan, secrets)

    async def _record(self, command: events.Commit | events.Discard) -> None:
        recorded = await blocking(self._store_thread, self._recorder.record, command)
        if isinstance(command, events.Commit) and not recorded.failure and recorded.checkpoints:
            self._history.mark("checkpoint", str(recorded.checkpoints[-1]).capitalize(), time.monotonic())
        self._handle(recorded)
        self._has_changed.set()

    async def _show_tensorboard(self) -> None:
        self._tensorboard_url = await self._on_cluster(self._containers.show_tensorboard, self._tensorboard)

    async def _tick(self) -> None:
        while True:
            self._handle(events.Tick())
            if time.monotonic() > self._expires_at and not self._machine.is_stopping:
                self._handle(events.StopRequested(_TOKENS_EXPIRE, EXPIRED))
            self._recorder.is_stopping = self._machine.is_stopping
            await asyncio.sleep(_TICK_SECONDS)

    async def _ping(self) -> None:
        seconds = protocol.beat_seconds(len(self._claim.tasks), self._plan.policy.heartbeat_seconds)
        while True:
            for connection in self._connections.values():
                connection.send(protocol.Ping())
            await asyncio.sleep(seconds)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._poll_seconds)
            await self._beat_once()

    async def _beat_once(self) -> None:
        with suppress(TonyError):  # training goes on while HDFS is away
            if await blocking(None, self._recorder.is_superseded):
                raise SupersededError
            if request := await blocking(None, self._recorder.beat):
                self._handle(events.StopRequested(request.reason, request.kind))

    async def _publish(self) -> None:
        while not self._finished.done():
            self._has_changed.clear()
            with suppress(TonyError):
                state = replace(self._machine.state(), tensorboard=self._tensorboard_url)
                await blocking(None, self._recorder.publish, state)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._has_changed.wait(), self._poll_seconds)

    async def _keep_history(self) -> None:
        while not self._finished.done():
            await blocking(self._history_thread, self._recorder.write_history, self._history_now())
            await asyncio.sleep(self._poll_seconds * _HISTORY_POLLS)

    async def _watch_containers(self) -> None:
        while not self._finished.done():
            news = await self._on_cluster(self._containers.changes)
            for container, node in news.granted.items():
                self._history.pace.note_grant(time.monotonic())
                self._handle(events.Granted(container, node))
            for container in news.to_be_preempted:
                self._handle(events.PreemptionNotice(container))
            for container, cause in news.ended.items():
                self._handle(events.ContainerEnded(container, cause))
            await asyncio.sleep(self._poll_seconds)

    def _on_cluster(self, function: Callable[..., _Result], *arguments: object) -> "asyncio.Future[_Result]":
        return blocking(self._cluster_thread, function, *arguments)

    def _spawn(self, activity: Any) -> None:
        future = asyncio.ensure_future(activity)
        self._activities.add(future)
        future.add_done_callback(self._reap)

    def _reap(self, future: "asyncio.Future[Any]") -> None:
        self._activities.discard(future)
        if not future.cancelled() and (error := future.exception()):
            self._crash(error)

    def _crash(self, error: BaseException) -> None:
        if not self._finished.done():
            self._finished.set_exception(error)


def _useful_seconds(tokens: list[Token]) -> float:
    """From the claim until the application must make way for one with new tokens. YARN renews them until then."""
    lifetime = min((token.lifetime_seconds for token in tokens), default=0) or math.inf
    return lifetime - min(_LAST_SAVE_SECONDS, lifetime / 4)


async def _next_message(connection: Connection, kind: Any, seconds: float | None) -> Any:
    """None once the connection is lost. Any other error is the coordinator's own, and must show."""
    try:
        return await connection.receive(kind, seconds)
    except CONNECTION_ERRORS:
        return None


def blocking(
    thread: Executor | None, function: Callable[..., _Result], *arguments: object
) -> "asyncio.Future[_Result]":
    return asyncio.get_running_loop().run_in_executor(thread, function, *arguments)
