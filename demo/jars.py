"""Jars from Maven, through the user's own mirrors and local repository."""

import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from airflow_tony import TonyError

_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_DEADLINE_SECONDS = 600


def fetch(folder: Path, artifacts: Iterable[str], *, with_dependencies: bool = False) -> Path:
    """Each is group:artifact:version, and then perhaps :classifier. A folder that exists is taken as it is."""
    if folder.is_dir():
        return folder
    work = folder.with_name(f"{folder.name}.fetching")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    alone = "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>"
    dependencies = "".join(
        "<dependency>"
        + "".join(map("<{0}>{1}</{0}>".format, ("groupId", "artifactId", "version", "classifier"), each.split(":")))
        + f"{'' if with_dependencies else alone}</dependency>"
        for each in artifacts
    )
    (work / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>airflow-tony</groupId><artifactId>jars</artifactId>"
        f"<version>1</version><packaging>pom</packaging><dependencies>{dependencies}</dependencies></project>"
    )
    command = ["mvn", "--batch-mode", "--quiet", _COPY, "-DincludeScope=runtime", "-DoutputDirectory=jars"]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True, timeout=_DEADLINE_SECONDS)
    if done.returncode:
        raise TonyError(f"Maven could not fetch the jars:\n{done.stdout[-2000:]}")
    (work / "jars").rename(folder)
    shutil.rmtree(work)
    return folder


def delta_artifacts(spark: str, delta: str) -> list[str]:
    others = ("delta-storage", "delta-kernel-api", "delta-kernel-defaults")
    return [f"io.delta:{name}:{delta}" for name in (f"delta-spark_{spark}_2.13", *others)]
