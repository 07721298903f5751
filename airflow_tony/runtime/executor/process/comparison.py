"""The chief's processes for a job's `compare`. They run in the job's environment, as its script does."""

import shlex
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path

import msgspec

from airflow_tony._core.run_store.plan import Plan
from airflow_tony._errors import InputError
from airflow_tony.runtime.executor.process.tree import spawn
from airflow_tony.runtime.executor.workspace.folders import Workspace
from airflow_tony.runtime.launcher.ending import VARIABLE as ENDING_VARIABLE

_POLL_SECONDS = 0.05


def check_comparison(
    plan: Plan, workspace: Workspace, variables: Mapping[str, str], log: Path, stopped: threading.Event
) -> None:
    """A check that crashes has found nothing, and the comparison itself will tell why."""
    problem, settings = workspace.container / "compare-problem", msgspec.json.encode(plan.publishing.compare).decode()
    problem.unlink(missing_ok=True)
    variables = {name: value for name, value in variables.items() if name != ENDING_VARIABLE}
    with spawn(_command("_compare_check", settings, str(problem)), workspace.work, variables, log) as process:
        while process.poll() is None:
            if stopped.wait(_POLL_SECONDS):
                process.kill()
    if problem.exists():
        raise InputError(f"compare: {problem.read_text(encoding='utf-8')}")


def spawn_comparison(
    plan: Plan, workspace: Workspace, variables: Mapping[str, str], log: Path
) -> "subprocess.Popen[bytes]":
    folders = filter(None, [str(workspace.output), plan.output_path])
    return spawn(_command("_compare", *folders), workspace.work, variables, log)


def _command(module: str, *arguments: str) -> str:
    return shlex.join(["exec", "python", "-m", f"airflow_tony.training.{module}", *arguments])
