"""What a spare container does before it joins a gang that is training."""

from collections.abc import Callable

from airflow_tony.runtime import protocol
from airflow_tony.runtime.executor.context import ExecutorContext
from airflow_tony.runtime.executor.process.tree import kill_descendants
from airflow_tony.runtime.executor.variables import Ports, start_command, start_variables

_NO_PORT = 0  # until it joins, the script can reach neither the gang nor its executor


def warm_up(context: ExecutorContext, *, wants_standby: bool, is_cancelled: Callable[[], bool]) -> None:
    workspace, starter, roles = context.workspace, context.starter, context.assignment.plan.roles
    workspace.reset()
    workspace.fetch_start_from(is_needed=False)
    if not wants_standby:
        return
    addresses = {name: [f"localhost:{_NO_PORT}"] * role.instances for name, role in roles.items() if role.instances}
    launch, ports = protocol.Launch(0, 0, addresses), Ports(_NO_PORT, _NO_PORT, None)
    variables = start_variables(context, launch, ports, str(workspace.socket_path()))
    starter.observe_import(start_command(context), variables, is_cancelled)
    kill_descendants(context.helper_pids())
    starter.prepare_standby(True)
    starter.await_standby(is_cancelled)
