"""Carries out the coordinator's orders, one after another."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from msgspec import structs

from airflow_tony._backends.storage.buckets.providers import SECRETS
from airflow_tony._core.run_store.folder import DamagedRecordError
from airflow_tony._core.run_store.masking import Mask
from airflow_tony._core.run_store.records import Manifest
from airflow_tony._errors import InputError, TonyError
from airflow_tony.runtime import protocol
from airflow_tony.runtime.connection import Assignment, executors_tls_context
from airflow_tony.runtime.executor.checkpoints.leftovers import Leftovers
from airflow_tony.runtime.executor.checkpoints.peers import Peer, PeerServer
from airflow_tony.runtime.executor.checkpoints.restore import Shortcuts, restore
from airflow_tony.runtime.executor.context import ExecutorContext
from airflow_tony.runtime.executor.ports.fence import source_addresses
from airflow_tony.runtime.executor.process.guard import ProcessGuard
from airflow_tony.runtime.executor.process.starter import ProcessStarter
from airflow_tony.runtime.executor.process.tree import kill_descendants
from airflow_tony.runtime.executor.start import Start
from airflow_tony.runtime.executor.tensorboard import LiveTensorBoard
from airflow_tony.runtime.executor.warm_up import warm_up
from airflow_tony.runtime.executor.workspace.folders import Workspace
from airflow_tony.runtime.frameworks import serves_tensorboard

_POLL_SECONDS = 0.005


class _StartGivenUpError(Exception):
    """The coordinator has ordered the next start while this one was being prepared."""


class OrderRunner:
    def __init__(self, assignment: Assignment, send: Callable[[protocol.Report], None]) -> None:
        file_systems, folder = assignment.address.open()
        plan, role = assignment.plan, assignment.role
        workspace = Workspace(plan, role, file_systems, assignment.secrets)
        guard = ProcessGuard(plan.policy.heartbeat_seconds, f"TONY_CHECKPOINT_DIR={workspace.checkpoints}")
        has_board = serves_tensorboard(plan, assignment.task)
        board = LiveTensorBoard(assignment, folder, workspace, file_systems) if has_board else None
        tokens = [token.text for token in assignment.address.tokens()]
        keys = [value for name, value in assignment.address.buckets.items() if name in SECRETS]
        starter, mask = ProcessStarter(role, workspace), Mask([*assignment.secrets.values(), *tokens, *keys])
        self._context = ExecutorContext(assignment, file_systems, folder, workspace, starter, guard, board, send, mask)
        self._start: Start | None = None
        self._fetch_from: protocol.FetchFrom | None = None
        self._recording: threading.Thread | None = None
        self._orders: queue.SimpleQueue[protocol.WarmUp | protocol.Prepare | protocol.Launch] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def take(self, order: protocol.Order) -> None:
        if isinstance(order, protocol.WarmUp | protocol.Prepare | protocol.Launch):
            self._orders.put(order)
        elif isinstance(order, protocol.FetchFrom):
            self._fetch_from = order
        elif isinstance(order, protocol.Allow):
            self._context.fence.allow(order.sources)
        elif not isinstance(order, protocol.Ping) and (start := self._start) and start.number == order.start:
            start.take(order)

    def beat(self) -> None:
        start = self._start
        self._context.guard.send_heartbeat()
        self._context.send(start.heartbeat() if start else protocol.Heartbeat(0))

    def _work(self) -> None:
        while True:
            order = self._orders.get()
            if isinstance(order, protocol.WarmUp):
                self._warm_up(order)
                continue
            try:
                if isinstance(order, protocol.Prepare):
                    self._context.send(self._prepare(order))
                    continue
                assert self._start
                self._start.run(order)
            except _StartGivenUpError:
                continue
            except Exception as error:
                kill_descendants(self._context.helper_pids())
                self._context.fail(order.start, error)
            if self._recording:
                self._recording.join()
            self._context.send(protocol.CleanedUp(order.start))

    def _warm_up(self, order: protocol.WarmUp) -> None:
        with suppress(Exception):  # the start meets it again, and reports it
            self._take_place(order.placement)
            warm_up(self._context, wants_standby=order.wants_standby, is_cancelled=lambda: not self._orders.empty())
        self._context.send(protocol.WarmedUp())

    def _prepare(self, order: protocol.Prepare) -> protocol.Prepared | protocol.Damaged:
        if order.placement:
            self._take_place(order.placement)
        context = self._context
        if trial := order.trial:
            context = replace(context, folder=context.folder.of_trial(trial.number, trial.folder), trial=trial)
        if self._start:
            self._start.close()
            self._start = None
        leftovers = Leftovers(context.workspace.checkpoints, context.workspace.container)
        context.workspace.reset()
        if context.assignment.is_chief and not self._recording:
            self._recording = threading.Thread(target=self._record, args=(context.workspace.packages(),), daemon=True)
            self._recording.start()
        origin = context.assignment.plan.origin
        if order.checkpoint or (origin and origin.checkpoint):
            context.workspace.clear_checkpoint_path()
        with ExitStack() as unless_started:
            unless_started.callback(leftovers.discard)
            server = unless_started.enter_context(closing(self._listen(order))) if order.sharing.serves else None
            shortcuts = Shortcuts(leftovers, self._await_peer(order), server, self._check_wanted)
            try:
                run, target = context.folder.location, context.workspace.checkpoints
                restored = restore(run, order.checkpoint, target, shortcuts=shortcuts) if order.checkpoint else None
            except DamagedRecordError as error:
                return protocol.Damaged(order.start, str(error))
            in_folder = restored or self._restore_origin(shortcuts)
            leftovers.discard()
            context.workspace.fetch_start_from(is_needed=not restored)
            self._start = Start(order.start, context, restored, in_folder, server)
            unless_started.pop_all()
        sources = source_addresses() if context.assignment.plan.fences_ports else []
        return protocol.Prepared(order.start, self._start.port, context.board.url if context.board else None, sources)

    def _listen(self, order: protocol.Prepare) -> PeerServer:
        context, tls = self._context, executors_tls_context(server=True)
        server = PeerServer(context.reserve_port(), tls, context.assignment.plan.policy.heartbeat_seconds)
        context.send(protocol.Listening(order.start, server.port))
        return server

    def _await_peer(self, order: protocol.Prepare) -> Peer | None:
        """If the peer never listens, the coordinator orders another start, or ends this executor."""
        while order.sharing.fetches:
            if (told := self._fetch_from) and told.start == order.start:
                tls = executors_tls_context(server=False)
                return Peer(told.address, tls, self._context.assignment.plan.policy.heartbeat_seconds)
            self._check_wanted()
            time.sleep(_POLL_SECONDS)
        return None

    def _check_wanted(self) -> None:
        if not self._orders.empty():
            raise _StartGivenUpError

    def _take_place(self, placement: protocol.Placement) -> None:
        context = self._context
        plan, board = context.assignment.plan.resized(placement.instances), context.board
        assignment = structs.replace(context.assignment, task=placement.task, plan=plan)
        if not board and serves_tensorboard(plan, placement.task):  # it has become the chief
            board = LiveTensorBoard(assignment, context.folder, context.workspace, context.file_systems)
        self._context = replace(context, assignment=assignment, board=board)

    def _record(self, packages: bytes) -> None:
        if packages:
            with suppress(TonyError):  # not worth a training's life
                self._context.folder.packages(self._context.assignment.epoch).publish([packages], replace=True)

    def _restore_origin(self, shortcuts: Shortcuts) -> Manifest | None:
        context, origin = self._context, self._context.assignment.plan.origin
        if not (origin and origin.run and origin.checkpoint):
            return None
        try:
            run = context.file_systems.locate(origin.run)
            return restore(run, origin.checkpoint, context.workspace.checkpoints, shortcuts=shortcuts)
        except DamagedRecordError as error:
            raise InputError(f"start_from: {error}") from None
