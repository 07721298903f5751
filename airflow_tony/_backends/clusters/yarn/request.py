"""What to ask of YARN, as plain data in skein's terms."""

import posixpath
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from airflow_tony._backends.clusters.interface import EXECUTOR_MODULE, SUPERVISOR_MODULE
from airflow_tony._backends.clusters.yarn import master
from airflow_tony._core.run_store.diagnostics import CANNOT_START_TAG
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.plan import LinkedFile, Plan
from airflow_tony._core.run_store.records import Claim
from airflow_tony._host import own_platform

CLAIM_TAG_PREFIX = "tony-claim-"
_MASTER_ATTEMPTS = 2  # most clusters allow no more, and skein spends them all on a run that has failed

# YARN localizes each archive as a plain private file, once a node, and we unpack it beside that file: YARN's own
# unpacking costs milliseconds for every member. YARN deletes the two together when it trims its cache.
_BOOT = """\
set -eu
archive=$(readlink -f {runtime})
home=${{archive%/*}}
[ -w "$home" ] || home=$PWD
if [ ! -d "$home/runtime" ]; then (
  exec 9>>"$home/runtime.lock"
  flock 9 2>/dev/null || true
  [ ! -d "$home/runtime" ] || exit 0
  unfinished=$(mktemp -d "$home/runtime.XXXXXX")
  tar -xzf "$archive" -C "$unfinished"
  if ! bash "$unfinished/prepare.sh" "$home/runtime"; then
    node="$(uname -sm), $(getconf GNU_LIBC_VERSION 2>/dev/null || echo no glibc)"
    echo "{tag} The submitter's Python ("{platform}") does not run on this node ($node)." \\
      "Submit from a machine like the nodes, or set runtime_python."
    rm -rf "$unfinished"
    exit 1
  fi
  mv -T "$unfinished" "$home/runtime" 2>/dev/null || rm -rf "$unfinished"
) fi
export TONY_HOST=$NM_HOST TONY_CERTIFICATE=$PWD/.skein.crt TONY_KEY=$PWD/.skein.pem TONY_LOG_DIR=${{LOG_DIRS%%,*}}
exec {python} -I -S -X utf8 "$home/runtime/boot.py" {module}
"""

# Log aggregation removes a node's logs when the application ends, but its diagnostics stay. So a later attempt first
# tries whether the coordinator can start. If not, it ends skein's master, which would report a bare exit code instead.
# YARN takes SIGKILL and SIGTERM for its own doing, and would show nothing.
_DIAGNOSIS = """\
if [[ $CONTAINER_ID != *_01_+([0-9]) ]]; then
  ({trial})
  if [ $? != 0 ]; then
    log=$(readlink /proc/$$/fd/1)
    tail -c 2000 "$log" >"${{log%/*}}/{file}"
    kill -ALRM $PPID
    exit 1
  fi
fi
"""
_TRIAL_MODULE = "airflow_tony._backends.clusters.yarn.containers"


def run_tag(folder: RunFolder) -> str:
    return f"tony-run-{folder.key}"


def boot_script(runtime: str, runtime_python: str | None, module: str) -> str:
    python = shlex.quote(runtime_python) if runtime_python else '"$home/runtime/bin/python"'
    platform = shlex.quote(own_platform())
    return _BOOT.format(
        tag=CANNOT_START_TAG, runtime=shlex.quote(runtime), python=python, platform=platform, module=module
    )


def application_request(
    folder: RunFolder,
    claim: Claim,
    plan: Plan,
    variables: Mapping[str, str],
    in_full: Callable[[str], str],
) -> dict[str, Any]:
    assert plan.runtime
    boot = partial(boot_script, posixpath.basename(plan.runtime), plan.runtime_python)

    def files(*uris: str | None, links: Sequence[LinkedFile] = ()) -> dict[str, dict[str, str]]:
        named = {posixpath.basename(uri): uri for uri in uris if uri} | {link.local_name: link.uri for link in links}
        reserved = {posixpath.basename(each): each for uri, each in plan.reservations.items() if uri in named.values()}
        return {
            name: {"source": in_full(uri), "type": "archive" if name in reserved else "file", "visibility": "private"}
            for name, uri in (named | reserved).items()
        }

    diagnosis = _DIAGNOSIS.format(trial=boot(module=_TRIAL_MODULE), file=master.DIAGNOSTICS_FILE)
    parallel, library, for_study = (
        (plan.study.parallel, plan.study.library, master.STUDY_MIB) if plan.study else (1, None, 0)
    )
    on_hdfs = [uri for uri in (str(folder.location), *plan.uris) if uri.startswith("hdfs:")]
    return {
        "name": f"tony {folder.name}",
        "queue": plan.queue or "default",
        "node_label": plan.node_label or "",
        "tags": [run_tag(folder), f"{CLAIM_TAG_PREFIX}{claim.number}-{claim.id}", *plan.tags],
        # The application gets a delegation token for each, and for the default file system.
        "file_systems": sorted({"/".join(in_full(uri).split("/")[:3]) for uri in on_hdfs}),
        "max_attempts": _MASTER_ATTEMPTS,
        "master": {
            "resources": {"memory": master.memory_mib(len(claim.tasks) * parallel) + for_study, "vcores": 1},
            "script": f"export {master.ONE_ARENA}\n{diagnosis}{boot(module=SUPERVISOR_MODULE)}",
            "files": files(plan.runtime, library),
            "env": dict(variables),
        },
        "services": {
            name: {
                # skein starts no container and judges no exit: both are the coordinator's to decide.
                "instances": 0,
                "allow_failures": True,
                "resources": {"memory": role.memory_mib, "vcores": role.vcores, "gpus": role.gpus},
                "node_label": role.node_label or "",
                "script": boot(module=EXECUTOR_MODULE),
                "files": files(plan.runtime, plan.code, plan.environment, role.files, links=role.links),
                "env": {**plan.yarn_env, **_docker(role.image)},
            }
            for name, role in plan.roles.items()
        },
    }


def access_rules(viewers: Sequence[str], group: str | None) -> dict[str, Any]:
    """Without them, skein shows its pages, and so TensorBoard, to anyone whom YARN's proxy lets in.

    `viewers` must name the owner too: skein adds only the user that its process runs as.
    """
    return {
        "enable": True,
        "view_users": list(viewers),
        "view_groups": [group] * bool(group),
        "ui_users": list(viewers),
    }


def _docker(image: str | None) -> dict[str, str]:
    return {"YARN_CONTAINER_RUNTIME_TYPE": "docker", "YARN_CONTAINER_RUNTIME_DOCKER_IMAGE": image} if image else {}
