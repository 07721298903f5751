"""The command and the environment variables of one start of the task."""

import sys
from typing import NamedTuple

from airflow_tony.runtime import protocol
from airflow_tony.runtime.executor.context import ExecutorContext
from airflow_tony.runtime.executor.process.seeds import seed_variables
from airflow_tony.runtime.frameworks import serves_tensorboard, task_variables
from airflow_tony.runtime.launcher.ending import VARIABLE as ENDING_VARIABLE
from airflow_tony.runtime.launcher.ports import VARIABLE as FENCED_PORT_VARIABLE
from airflow_tony.runtime.launcher.seeds import VARIABLE as SEED_VARIABLE
from airflow_tony.runtime.parameters import filled_command, trial_variables
from airflow_tony.runtime.warm_start import MORE_PER_START_VARIABLE
from airflow_tony.training._protocol import SOCKET_VARIABLE

_CHANGED_BY_A_RESIZE = ("TASK_INDEX", "TASK_NUM", "IS_CHIEF", "TONY_RANK", "TONY_WORKERS", SEED_VARIABLE)


class Ports(NamedTuple):
    own: int
    tensorboard: int
    spare: int | None


def is_fenced(context: ExecutorContext) -> bool:
    return context.assignment.plan.fences_ports and sys.platform == "linux"


def start_command(context: ExecutorContext) -> str | list[str]:
    command = context.assignment.role.command
    return filled_command(command, context.trial.parameters) if context.trial else command


def start_variables(context: ExecutorContext, launch: protocol.Launch, ports: Ports, socket: str) -> dict[str, str]:
    assignment, workspace, folder, trial = context.assignment, context.workspace, context.folder, context.trial
    plan, task = assignment.plan, assignment.task
    given = workspace.variables | (
        trial_variables(assignment.role.env, trial.number, trial.parameters) if trial else {}
    )
    return {
        **given,
        **seed_variables(folder.name, assignment.generation, task, workspace.work, given),
        **task_variables(plan, task, launch.addresses, assignment.application_id, launch.restarts),
        **({"TB_PORT": str(ports.tensorboard)} if serves_tensorboard(plan, task) else {}),
        **({"TF_GRPC_REUSE_PORT": "true", FENCED_PORT_VARIABLE: str(ports.own)} if is_fenced(context) else {}),
        **({"TONY_SPARE_PORT": str(ports.spare)} if ports.spare else {}),
        **({MORE_PER_START_VARIABLE: " ".join(_CHANGED_BY_A_RESIZE)} if plan.elastic_role else {}),
        "TONY_RUN": folder.name,
        SOCKET_VARIABLE: socket,
        ENDING_VARIABLE: str(workspace.ending),
    }
