"""Adds a job's study to its plan."""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from importlib.util import find_spec

from msgspec.structs import replace

from airflow_tony._core.client.commands import script_of
from airflow_tony._core.job.model import Range, Study
from airflow_tony._core.run_store.plan import Plan, RangePlan, StudyPlan
from airflow_tony._errors import InputError
from airflow_tony.runtime.parameters import names_in

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
# Python, the loader and TensorFlow's import read these, and a warm start comes after all three.
_READ_AT_IMPORT = re.compile(
    r"PYTHON|LD_|LC_|(LANG|PATH|HOME|TZ|TONY_SEED)$|MALLOC|GLIBC|.*_NUM_THREADS"
    r"|(TF|KERAS|XLA|CUDA|GRPC|OMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|NPY|NUMPY|ABSL|AUTOGRAPH)_"
)


def with_study(plan: Plan, study: Study, say: Callable[[str], None]) -> Plan:
    if not find_spec("optuna"):
        raise InputError(
            'study: tuning needs Optuna where the job is submitted. Run: pip install "airflow-tony[optuna]"'
        )
    ranges = {
        name: RangePlan(each.low, each.high, each.log, each.step) if isinstance(each, Range) else each
        for name, each in study.parameters.items()
    }
    counts = (_count(each) if isinstance(each, RangePlan) else len(each) for each in ranges.values())
    trials = int(min(study.trials, math.prod(counts)))
    if trials < study.trials:
        say(f"The parameters have only {trials} combinations, so the study tries each of them once")
    planned = StudyPlan(
        parameters=ranges,
        metric=study.maximize or study.minimize or "",
        maximizes=bool(study.maximize),
        trials=trials,
        parallel=min(study.parallel, trials),
        sampler=study.sampler,
        prune_after=study.prune_after if study.prune else None,
    )
    variables = [
        name for role in plan.roles.values() for name, text in role.env.items() if names_in(text) & ranges.keys()
    ]
    if plan.policy.warm_start and (early := next(filter(_READ_AT_IMPORT.match, variables), None)):
        say(f"Every trial starts in a new interpreter, because {early} is read before the script runs")
        plan = replace(plan, policy=replace(plan.policy, warm_start=False))
    return replace(_with_flags(plan, list(ranges)), study=planned)


def _count(given: RangePlan) -> float:
    if not (given.step or given.is_whole):
        return math.inf
    low, high, step = (Fraction(str(each)) for each in (given.low, given.high, given.step or 1))
    return float((high - low) // step + 1)


def _with_flags(plan: Plan, names: list[str]) -> Plan:
    """A parameter that has no place of its own becomes a flag of the chief's script, in each role that runs that."""
    texts = [text for role in plan.roles.values() for text in (*_words(role.command), *role.env.values())]
    placed = set().union(*map(names_in, texts))
    if not (unplaced := [name for name in names if name not in placed]):
        return plan
    flags, chiefs = [f"--{name}={{{name}}}" for name in unplaced], plan.roles[plan.chief.role].command
    roles = dict(plan.roles)
    for name, role in plan.roles.items():
        command = role.command
        if command != chiefs and not (script_of(chiefs) and script_of(command) == script_of(chiefs)):
            continue
        if isinstance(command, str) and re.search(r"[;&|\n)]|\s#", _QUOTED.sub("", command.strip())):
            raise InputError(
                f"study.parameters.{unplaced[0]}: the command is more than one program, so a flag cannot be added at "
                f"its end. Write {{{unplaced[0]}}} where the value belongs, in the command or in env."
            )
        extended = [*command, *flags] if isinstance(command, list) else " ".join([command.strip(), *flags])
        roles[name] = replace(role, command=extended)
    return replace(plan, roles=roles)


def _words(command: str | list[str]) -> list[str]:
    return command if isinstance(command, list) else [command]
