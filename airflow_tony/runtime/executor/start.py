"""One start of the task: from its folders' reset to the last upload."""

import errno
import signal
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from airflow_tony._backends.storage.retries import retry_outages
from airflow_tony._core.run_store.checkpoints import new_upload_folder
from airflow_tony._core.run_store.logs import LogWriter
from airflow_tony._core.run_store.outputs import task_tensorboard
from airflow_tony._core.run_store.records import Manifest
from airflow_tony._errors import TonyError
from airflow_tony._host import own_platform
from airflow_tony.runtime import protocol
from airflow_tony.runtime.executor.checkpoints.evaluator_download import EvaluatorDownloader
from airflow_tony.runtime.executor.checkpoints.peers import PeerServer
from airflow_tony.runtime.executor.checkpoints.upload import Uploader
from airflow_tony.runtime.executor.checkpoints.upload_queue import UploadQueue
from airflow_tony.runtime.executor.checkpoints.watch import CheckpointWatch
from airflow_tony.runtime.executor.context import ExecutorContext
from airflow_tony.runtime.executor.periodic import BackgroundLoops
from airflow_tony.runtime.executor.process.activity import ActivityMeter
from airflow_tony.runtime.executor.process.comparison import check_comparison, spawn_comparison
from airflow_tony.runtime.executor.process.ending import EndingFile
from airflow_tony.runtime.executor.process.resources import UsageMeter, is_disk_full, kernel_memory_kills
from airflow_tony.runtime.executor.process.task_log import TaskLogFile
from airflow_tony.runtime.executor.process.tree import ProcessTree, Saves
from airflow_tony.runtime.executor.script.handler import ScriptHandler
from airflow_tony.runtime.executor.script.progress import Progress
from airflow_tony.runtime.executor.script.report_pipe import ReportPipe
from airflow_tony.runtime.executor.script.server import ScriptServer
from airflow_tony.runtime.executor.variables import Ports, is_fenced, start_command, start_variables
from airflow_tony.runtime.executor.workspace.folder_mirror import FolderMirror
from airflow_tony.runtime.executor.workspace.outputs import upload_outputs
from airflow_tony.training._protocol import PIPE_SUFFIX, Request

_OFFER_POLL_SECONDS = 0.1
_UPLOAD_RETRY_SECONDS = 2.0
_TENSORBOARD_POLL_SECONDS = 5.0
_STANDBY_POLL_SECONDS = 0.5
_HEALTH_POLL_SECONDS = 1.0
_USAGE_POLL_SECONDS = 2.0
_LEFTOVERS_GRACE_SECONDS = 1.0
_PORT_IS_HELD = (
    "The executor holds port {}, so that only the job's hosts reach it. TensorFlow 2.3 and later can share it, and so "
    "can Python's sockets. For any other server on that port, set open_ports: true."
)


class Start:
    def __init__(
        self,
        number: int,
        context: ExecutorContext,
        restored: Manifest | None,
        in_folder: Manifest | None,
        server: PeerServer | None,
    ) -> None:
        """`in_folder` is the run's own checkpoint that was `restored`, or else the one that it starts from."""
        self.number = number
        self._context = context
        self._ports = ExitStack()
        self.port = self._reserve_port()
        # The server is done by the launch, so its port can be the script's next, and a port_range needs no more.
        self._tensorboard_port = self._ports.enter_context(closing(server)).port if server else self._reserve_port()
        # With parameter servers and no role named chief, the first worker runs the chief's server beside its own.
        plan, is_chief = context.assignment.plan, context.assignment.is_chief
        has_two_servers = is_chief and "ps" in plan.roles and "chief" not in plan.roles
        self._spare_port = self._reserve_port() if has_two_servers else None
        self._is_fenced = is_fenced(context)
        self._log = TaskLogFile(context.workspace.logs / f"task-{number}.log", context.mask)
        self._ending = EndingFile(context.workspace.ending, context.mask)
        self._downloader = EvaluatorDownloader(context, restored, self._log)
        self._progress = Progress()
        self._handler = ScriptHandler(context, number, self._downloader, self._progress)
        self._server = ScriptServer(context.workspace.socket_path(), self._answer)
        self._reports = ReportPipe(Path(f"{self._server.path}{PIPE_SUFFIX}"), self._progress.add)
        self._woken = threading.Event()
        self._stop: protocol.Stop | None = None
        self._restored = restored
        self._in_folder = in_folder
        self._uploads: UploadQueue | None = None
        self._checkpoints: CheckpointWatch | None = None
        self._last_sign: tuple[object, float] = (None, 0.0)

    def _reserve_port(self) -> int:
        return int(self._ports.enter_context(self._context.reserve_port()).getsockname()[1])

    def _answer(self, request: Request[Any]) -> object:
        self._reports.read()
        return self._handler.answer(request)

    def _step_at(self, time_ns: int) -> int | None:
        self._reports.read()
        return self._progress.step_at(time_ns)

    def heartbeat(self) -> protocol.Heartbeat:
        """Each point of a curve is handed out once, so the result must be sent."""
        self._reports.read()
        points = self._progress.take_points()  # first, so that the step is no older than they are
        pace, saves = self._progress.pace, self._progress.saves_when_stopped
        report, has_standby = self._progress_report(), self._context.starter.has_standby
        return replace(report, points=points, pace=pace, saves_when_stopped=saves, has_standby=has_standby)

    def _progress_report(self) -> protocol.Heartbeat:
        activity = self._log.own_bytes() + (self._checkpoints.saves if self._checkpoints else 0)
        progress, evaluated = self._progress, self._downloader.evaluated
        return protocol.Heartbeat(
            self.number, progress.step, progress.metrics, activity, progress.pulses, progress.is_serving, evaluated
        )

    def take(self, order: protocol.Stop | protocol.Committed | protocol.Keep | protocol.Offer) -> None:
        if isinstance(order, protocol.Committed | protocol.Keep):
            if self._uploads:
                self._uploads.handle(order)
        elif isinstance(order, protocol.Offer):
            self._downloader.offer = order
        else:
            self._stop = order
            self._woken.set()

    def close(self) -> None:
        self._ports.close()
        self._context.fence.release()
        self._server.close()
        self._reports.close()
        if self._checkpoints:
            self._checkpoints.leases.close()

    def run(self, launch: protocol.Launch) -> None:
        context, workspace = self._context, self._context.workspace
        task, epoch, most_bytes = context.assignment.task, context.assignment.epoch, context.assignment.plan.log_bytes
        log_writer = LogWriter(context.folder, epoch, self.number, task, self._log.path, context.mask, most_bytes)

        def flush_log() -> None:
            self._log.free_the_middle(most_bytes)
            log_writer.flush()

        def close_log() -> None:
            retry_outages(partial(log_writer.flush, final=True))
            self._log.cut_out_the_middle(most_bytes)

        if workspace.gpus.names is None:
            self._log.note(
                "The role asks for GPUs, but neither nvidia-smi nor CUDA_VISIBLE_DEVICES shows any on this node."
            )
        compares = context.assignment.is_chief and context.assignment.plan.publishing.compare
        if compares and not (launch.restarts or self._restored or (context.trial and context.trial.number > 1)):
            check_comparison(context.assignment.plan, workspace, self._variables(launch), self._log.path, self._woken)
        if not context.assignment.role.runs_alone:
            self._watch_checkpoints()
        memory_kills = kernel_memory_kills()
        self._ports.close()
        for port in filter(None, (self.port, self._spare_port)) if self._is_fenced else ():
            context.fence.protect(port)
        try:
            command, variables = start_command(context), self._variables(launch)
            root = context.starter.start(command, variables, self._log, launch.may_be_warm, self._woken.is_set)
        except OSError as error:
            if is_disk_full(workspace.container):
                raise
            self._log.note(f"Cannot run {error.filename or 'the command'}: {error.strerror}.")
            if error.errno == errno.E2BIG:
                self._log.note("Linux limits a variable to 128 KiB, which TF_CONFIG exceeds at a few thousand tasks.")
            context.send(protocol.Exited(self.number, 127, False, self._log.ending(), platform=own_platform()))
            close_log()
            return
        context.guard.watch(root)
        tree = ProcessTree(root, context.helper_pids)
        waiter = threading.Thread(target=self._wake_at_exit, args=(tree,), daemon=True)
        waiter.start()
        event_files = task_tensorboard(context.folder, context.assignment.generation, task)
        mirror = partial(self._mirror, FolderMirror(workspace.tensorboard, event_files))
        watching, sending = (BackgroundLoops(partial(context.fail, self.number)) for _ in range(2))
        is_trial = context.trial is not None  # the next trial will need a standby for sure
        watching.repeat(
            lambda: context.starter.prepare_standby(is_trial or self._progress.step is not None), _STANDBY_POLL_SECONDS
        )
        watching.repeat(partial(self._check_health, tree), _HEALTH_POLL_SECONDS, tree.reap_orphans)
        meters = UsageMeter(), ActivityMeter(context.assignment.plan.policy.idle_seconds)
        watching.repeat(partial(self._report_usage, tree, *meters), _USAGE_POLL_SECONDS)
        sending.repeat(partial(retry_outages, flush_log), context.folder.location.store.poll_seconds, close_log)
        sending.repeat(mirror, _TENSORBOARD_POLL_SECONDS, mirror)
        if task.role == "evaluator":
            sending.repeat(self._downloader.download_next, _OFFER_POLL_SECONDS)
        if context.board:
            context.board.scripts_port = self._tensorboard_port
        if self._checkpoints and (uploads := self._uploads):
            poll = partial(self._checkpoints.poll, tree.files_open_for_writing, partial(self._has_failed, tree))
            watching.repeat(poll, self._checkpoints.pause_seconds)
            leases = self._checkpoints.leases
            watching.repeat(leases.serve_writers, leases.pause_seconds, wakeup=leases.wakeup)
            sending.repeat(uploads.upload_due, _UPLOAD_RETRY_SECONDS, uploads.upload_rest, uploads.wakeup)
        try:
            if compares:
                waiter = self._compare_after(tree, waiter, launch)
            succeeded, is_whole = self._await_end(tree, waiter, memory_kills)
            context.guard.watch(None)
            watching.end()
            if is_trial or not succeeded:
                context.starter.prepare_standby(True)
            if self._checkpoints:
                self._checkpoints.finish(has_succeeded=succeeded, is_orderly=is_whole)
            if succeeded:
                upload_outputs(context, self.number, self._log.note)
        finally:
            watching.end()
            sending.end()

    def _has_failed(self, tree: ProcessTree) -> bool:
        is_saving_under_a_dead_shell = self._stop and tree.status == -signal.SIGTERM and tree.members()
        return tree.has_dying_member() or (bool(tree.status) and not is_saving_under_a_dead_shell)

    def _wake_at_exit(self, tree: ProcessTree) -> None:
        tree.wait()
        self._woken.set()

    def _compare_after(self, tree: ProcessTree, waiter: threading.Thread, launch: protocol.Launch) -> threading.Thread:
        """Once the script has succeeded, the comparison takes its place as the task's process."""
        self._woken.wait()
        if tree.status != 0 or self._cannot_win():
            return waiter
        waiter.join()
        tree.stop(_LEFTOVERS_GRACE_SECONDS, Saves(self._saves(tree).open_files), lambda _: None)
        self._woken.clear()
        if self._stop:
            self._woken.set()
        plan, workspace = self._context.assignment.plan, self._context.workspace
        self._comparison = spawn_comparison(plan, workspace, self._variables(launch), self._log.path)
        tree.root, tree.status = self._comparison.pid, None
        self._context.guard.watch(tree.root)
        waiter = threading.Thread(target=self._wake_at_exit, args=(tree,), daemon=True)
        waiter.start()
        return waiter

    def _cannot_win(self) -> bool:
        """Whether this is a trial that has done worse than an earlier one."""
        study, trial = self._context.assignment.plan.study, self._context.trial
        self._reports.read()
        value = self._progress.metrics.get(study.metric) if study else None
        if not (study and trial) or value is None or trial.best_value is None:
            return False
        return value < trial.best_value if study.maximizes else value > trial.best_value

    def _await_end(self, tree: ProcessTree, waiter: threading.Thread, memory_kills: int) -> tuple[bool, bool]:
        """Returns whether the task succeeded, and whether its checkpoint folder can be trusted."""
        self._woken.wait()
        context, stop = self._context, self._stop if tree.status is None else None
        if stop:
            last_output = self._log.ending() if self._log.shows_fresh_traceback() else ""
            ending = self._ending.read(1) if last_output else None
            frozen, offset = tree.frozen_member(), self._log.size()
            if frozen:
                self._report_frozen(frozen)
            if frozen or stop.shows_stacks:
                tree.show_stacks(self._log.note)
            is_whole = tree.stop(stop.grace_seconds, self._saves(tree), self._log.note)
        waiter.join()
        assert tree.status is not None
        context.send(self.heartbeat())
        if stop:
            context.starter.was_aborted()
            context.send(protocol.Exited(self.number, tree.status, True, last_output, ending=ending))
            is_orderly = tree.status > 0 or tree.status == -signal.SIGTERM
            has_raised = bool(last_output) or self._log.has_traceback_after(offset)
            return False, is_whole and (tree.status == 0 or (is_orderly and not has_raised))
        # Before anything slow, since the coordinator takes the first failure for the cause.
        if context.starter.was_aborted():
            context.send(protocol.WarmStartAborted(self.number))
        elif not context.workspace.is_intact():
            raise FileNotFoundError(context.workspace.container)
        elif tree.status:
            if self._is_fenced and "Address already in use" in self._log.ending():
                self._log.note(_PORT_IS_HELD.format(self.port))
            shortage = self._shortage(tree, memory_kills)
            exited = protocol.Exited(self.number, tree.status, False, self._log.ending(), shortage, own_platform())
            ending, has_python_begun = self._ending.read(tree.status), self._ending.has_python_begun
            context.send(replace(exited, ending=ending, has_python_begun=has_python_begun))
        else:
            context.send(protocol.Exited(self.number, 0))
        tree.stop(0 if tree.status else _LEFTOVERS_GRACE_SECONDS, Saves(self._saves(tree).open_files), lambda _: None)
        return tree.status == 0, tree.status == 0

    def _saves(self, tree: ProcessTree) -> Saves:
        watch = self._checkpoints
        return Saves(partial(watch.open_saves, tree.files_open_for_writing), watch.is_in_mid_save) if watch else Saves()

    def _shortage(self, tree: ProcessTree, memory_kills: int) -> Literal["memory", "disk"] | None:
        if tree.status in (-signal.SIGKILL, 128 + signal.SIGKILL) and kernel_memory_kills() > memory_kills:
            return "memory"
        return "disk" if is_disk_full(self._context.workspace.container, self._log.path.parent) else None

    def _check_health(self, tree: ProcessTree) -> None:
        """A stopped process is a hang that needs no stall_timeout to be sure of."""
        if not self._context.workspace.is_intact():
            raise FileNotFoundError(self._context.workspace.container)
        tree.reap_orphans()
        self._ending.forget_if_outlived(tree.members())
        frozen, now = tree.frozen_member(), time.monotonic()
        sign = (frozen, self._progress_report())
        patience = self._context.assignment.plan.policy.heartbeat_seconds
        if sign != self._last_sign[0]:
            self._last_sign = sign, now
        elif frozen and not self._stop and now - self._last_sign[1] > patience:
            self._report_frozen(frozen)

    def _report_usage(self, tree: ProcessTree, meter: UsageMeter, activity: ActivityMeter) -> None:
        if members := tree.members():
            usage = protocol.Usage(self.number, *meter.read(members), *self._context.workspace.gpus.use() or ())
            self._context.send(replace(usage, has_worked=activity.has_worked(members)))

    def _report_frozen(self, pid: int) -> None:
        failure = self._context.failure(
            "stalled", f"process {pid} was frozen by a signal. The task's log has its stacks."
        )
        self._context.send(protocol.Failed(self.number, failure))

    def _variables(self, launch: protocol.Launch) -> dict[str, str]:
        ports = Ports(self.port, self._tensorboard_port, self._spare_port)
        return start_variables(self._context, launch, ports, str(self._server.path))

    def _watch_checkpoints(self) -> None:
        context, workspace, assignment = self._context, self._context.workspace, self._context.assignment
        plan, folder = assignment.plan, workspace.checkpoints
        writer = None if assignment.is_chief else str(assignment.task)
        restored, in_folder = (each.files if each else [] for each in (self._restored, self._in_folder))
        new_folder = partial(new_upload_folder, assignment.generation, assignment.epoch)
        uploader = Uploader(folder, restored, writer, context.folder.location, new_folder)
        is_alone = sum(role.instances for role in plan.roles.values() if not role.runs_alone) == 1
        self._uploads = UploadQueue(self.number, writer, is_alone, uploader, context.send)
        is_explicit = writer is None and self._in_folder is not None and self._in_folder.explicit
        self._checkpoints = CheckpointWatch(
            folder, workspace.staging, in_folder, is_explicit, self._uploads, self._step_at, self._log
        )
        self._handler.checkpoints = self._checkpoints

    def _mirror(self, event_files: FolderMirror) -> None:
        try:
            event_files.sync()
        except (TonyError, OSError) as error:
            self._log.note(f"Could not upload TONY_TENSORBOARD_DIR: {error}")
