"""`tony run`, `status`, `logs`, `kill`, `finish`, `list`, `tensorboard`, `clean` and `doctor`."""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer
import yaml

from airflow_tony import __version__
from airflow_tony._core.client.client import Client
from airflow_tony._core.client.status_text import ending_text
from airflow_tony._core.job.model import Job
from airflow_tony._core.job.names import check_run_name
from airflow_tony._errors import InputError, TonyError
from airflow_tony.cli import display, models
from airflow_tony.cli.clean import clean_root
from airflow_tony.cli.display import say_on_stderr
from airflow_tony.cli.options import AsJson, Cluster, Detach, Fresh, Name, Overrides, Root, RunName, parse_setting
from airflow_tony.cli.running import run_job
from airflow_tony.cli.sandbox import command as sandbox
from airflow_tony.cli.submit import submit
from airflow_tony.cli.tensorboard import show_tensorboard

_RUNS_ON_A_TERMINAL = 100

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(sandbox.app, name="sandbox")
app.add_typer(models.app, name="models")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"airflow-tony {__version__}")
        raise typer.Exit


@app.callback()
def _tony(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", is_eager=True, callback=_show_version)
    ] = False,
) -> None:
    """Run distributed training on YARN or on this machine."""


@app.command()
def run(
    job_file: Annotated[Path, typer.Argument(help="A job.yaml, or a tony.xml.", readable=False)],
    name: RunName = None,
    settings: Overrides = None,
    cluster: Cluster = None,
    root: Root = None,
    detach: Detach = False,
    fresh: Fresh = False,
    data_date: Annotated[str | None, typer.Option(help="The date of the data, as in 2013-12-01. Default: now.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the job and print it in full.")] = False,
) -> None:
    """Run a job and follow it. Exits with 0 if it succeeded, 1 if it failed or was killed, 2 for bad input."""
    overrides = dict(map(parse_setting, settings or [])) | ({"data_date": data_date} if data_date else {})
    is_xml = job_file.suffix.lower() == ".xml"
    job = Job.from_tony_xml(job_file, overrides, say=say_on_stderr) if is_xml else Job.from_yaml(job_file, overrides)
    if dry_run:
        check_run_name(name or "any")
        Client(cluster, root, say=say_on_stderr).check(job)
        print(yaml.safe_dump(job.model_dump(exclude_none=True), sort_keys=False, allow_unicode=True), end="")
    else:
        run_job(job, name, cluster, root, detach=detach, fresh=fresh)


app.command(context_settings={"help_option_names": ["--help", "-help"]})(submit)


@app.command()
def status(
    name: Name,
    as_json: AsJson = False,
    cluster: Cluster = None,
    root: Root = None,
    packages: Annotated[bool, typer.Option("--packages", help="Show the run's Python packages instead.")] = False,
) -> None:
    """Show a run's state, progress and tasks."""
    handle = Client(cluster, root).run(name)
    if packages:
        display.show(handle.details.packages().rstrip())
    elif as_json:
        print(json.dumps(handle.status().to_dict(), indent=2))
    else:
        display.show_status(handle.status())


@app.command()
def logs(
    name: Name,
    task: Annotated[str | None, typer.Option(help="Only this task (worker:0) or role (worker).")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    cluster: Cluster = None,
    root: Root = None,
    tail_bytes: Annotated[
        int | None, typer.Option(min=0, help="Skip all but this many bytes of earlier output.")
    ] = None,
) -> None:
    """Print what the tasks have printed, and the run's events."""
    for line in Client(cluster, root, say=say_on_stderr).run(name).logs(task, follow=follow, tail_bytes=tail_bytes):
        if line.source == task:
            display.show(line.text)
        else:
            display.show_line(line)


@app.command()
def kill(name: Name, cluster: Cluster = None, root: Root = None) -> None:
    """Stop a run. Its checkpoints stay, so it can be resumed."""
    handle = Client(cluster, root).run(name)
    had_ended = handle.status().has_ended
    state = handle.stop(reason="It was stopped with `tony kill`.").state
    print(f"Run {name} had already ended: {state}." if had_ended or state != "killed" else f"Run {name} was killed.")


@app.command()
def finish(name: Name, cluster: Cluster = None, root: Root = None) -> None:
    """Let a run that follows a stream, or serves predictions, end as a success, and wait for it."""
    ended = Client(cluster, root).run(name).finish()
    display.show(ending_text(ended))
    raise typer.Exit(0 if ended.state == "succeeded" else 1)


@app.command("list")
def list_runs(
    as_json: AsJson = False,
    cluster: Cluster = None,
    root: Root = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Default: 100 on a terminal, otherwise all.")] = None,
) -> None:
    """List the runs, the latest first."""
    is_read_by_a_person = sys.stdout.isatty() and not as_json
    found = Client(cluster, root, say=say_on_stderr).list(
        limit or (_RUNS_ON_A_TERMINAL if is_read_by_a_person else None)
    )
    if as_json:
        print(json.dumps([each.to_dict() for each in found], indent=2))
    else:
        rows = [(each.run, each.state, each.step, each.restarts, each.application_id) for each in found]
        display.show_table(("RUN", "STATE", "STEP", "RESTARTS", "APPLICATION"), rows)


@app.command()
def tensorboard(
    name: Name,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 6006, or any that is free.")] = None,
    cluster: Cluster = None,
    root: Root = None,
) -> None:
    """Show a run's curves in TensorBoard on this machine, until Ctrl-C. Needs the tensorboard package."""
    show_tensorboard(Client(cluster, root).run(name), port)


@app.command()
def clean(
    older_than: Annotated[str, typer.Option(help="Keep the runs and bundles that are younger than this.")] = "30d",
    retry_window: Annotated[str, typer.Option(help="Keep a run that did not succeed at least this long.")] = "30d",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
    cluster: Cluster = None,
    root: Root = None,
) -> None:
    """Show old runs and unused bundles, and remove them. Keeps live runs and each job's latest success."""
    clean_root(Client(cluster, root), older_than, retry_window, yes=yes, dry_run=dry_run)


@app.command()
def doctor(
    queue: Annotated[str, typer.Option(help="The queue to check, and to run the tiny container in.")] = "default",
    root: Root = None,
) -> None:
    """Check that this machine can run a job on YARN. If it cannot, say what to do, and exit with 1."""
    is_ok = True
    for finding in Client("yarn", root).diagnose(queue):
        display.show(f"{finding.verdict:<8} {finding.subject:<14} {finding.text}")
        if finding.remedy:
            display.show(f"{'':<23} {finding.remedy}")
        is_ok &= finding.verdict != "FAILED"
    raise typer.Exit(0 if is_ok else 1)


def _repeat_a_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that arrives during a finalizer, and every import runs one."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    sys.unraisablehook = _repeat_a_lost_interrupt
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except BrokenPipeError:
        os._exit(1)
    except (TonyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
