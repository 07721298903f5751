"""What running a job again means: work is never silently thrown away, nor silently mixed."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from airflow_tony._core.run_store.plan import START_FROM_VARIABLE, InputPlan, Plan
from airflow_tony._errors import InputError

_STARTS_AFRESH = ("command", "env", "inputs", "start_from", "output")
_SETTINGS = (
    *("policy", "queue", "node_label", "tags", "secrets", "listeners", "libhdfs", "file_systems", "yarn_env"),
    *("roles", "tensorboard_dir", "publishing", "study"),
)


class Decision(NamedTuple):
    action: Literal["resume", "fresh", "report"]
    why: str


def changes(before: Plan, after: Plan) -> list[str]:
    shared = [name for name in before.roles if name in after.roles]
    known_by_content = {
        name
        for name in before.inputs.keys() & after.inputs.keys()
        if _content(before.inputs[name]) and _content(after.inputs[name])
    }

    def aspects(plan: Plan) -> dict[str, object]:
        compared = [plan.roles[name] for name in shared] or [plan.roles[plan.chief.role]]
        inputs = {
            name: _content(each) if name in known_by_content else _rows(each) for name, each in plan.inputs.items()
        }
        origin = inputs.pop(START_FROM_VARIABLE, plan.origin)  # a model travels as an input, and a checkpoint does not
        return {
            "command": [role.command for role in compared],
            "env": ([role.env for role in compared], plan.container_env, plan.framework),
            "inputs": inputs,
            "start_from": origin,
            "output": plan.scores and (plan.scores.uri, plan.scores.table),
            "study": plan.study and (plan.study.parameters, plan.study.metric, plan.study.maximizes),
            "trials": plan.study and plan.study.trials,
            "checkpoint_path": plan.checkpoint_path,
            "output_path": plan.output_path,
            "thresholds": plan.thresholds,
            "compare": plan.publishing.compare,
            "publish_to": (plan.publish_to, plan.group, plan.publishing.require_approval),
            "code": (plan.code, [(role.files, role.links) for role in compared]),
            "packages": (plan.environment, plan.python),
            "resources": {
                name: (role.instances, role.min_instances, role.memory_mib, role.vcores, role.gpus, role.tracked)
                for name, role in plan.roles.items()
            },
        }

    old, new = aspects(before), aspects(after)
    return [name for name in old if old[name] != new[name]]


def _rows(given: InputPlan) -> InputPlan:
    """A table that has moved on outside the window gives the same rows, as does a filter in other words."""
    table = given.table and replace(given.table, snapshot="", committed_ms=None, catalog=None)
    return replace(given, digest=None, where=None, table=table)


def has_other_settings(before: Plan, after: Plan) -> bool:
    """Those that do not change the result, and that only a new application can take up."""
    return any(getattr(before, name) != getattr(after, name) for name in _SETTINGS)


def _content(given: InputPlan) -> object:
    """What an input from the submitter's disk holds, wherever it lay. None for any other."""
    if given.table:
        return None
    shipped = given.files if all(file.modified_ms is None for file in given.files) else None  # their URIs are digests
    return (given.mode, given.is_file, given.row_filter, given.digest or shipped) if given.digest or shipped else None


def decide(
    changed: list[str], on_change: str | None, *, succeeded: bool, wants_new_result: bool, is_study: bool = False
) -> Decision:
    what = f"the {' and '.join(changed)} changed" if changed else "the job is unchanged"
    if changed and on_change == "fail":
        raise InputError(f"on_change: is fail, and {what} since the last try. Undo that, or choose resume or fresh.")
    if "study" in changed:
        return Decision("fresh", f"{what}, so the earlier trials cannot be compared with new ones")
    if changed and on_change:
        return Decision("fresh" if on_change == "fresh" else "resume", f"{what}, and on_change is {on_change}")
    if any(name in _STARTS_AFRESH for name in changed):
        return Decision("fresh", f"{what} (set on_change: resume to keep the checkpoints)")
    if is_study and {"code", "packages"} & set(changed):
        return Decision("fresh", f"{what} (set on_change: resume to keep the finished trials)")
    if succeeded and wants_new_result:
        return Decision("fresh", "it had succeeded, and was submitted again")
    return Decision("report" if succeeded and not changed else "resume", what)
