"""Environments of their own, away from the checkout."""

import os
import subprocess
import sys

from tests.support.rig import require


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", "--no-python-downloads", *arguments], check=True)


def install(folder, python, *arguments):
    uv("venv", "--python", python, folder)
    uv("pip", "install", "--python", folder / "bin/python", *arguments)
    return folder / "bin"


def conda_prefix(folder, *packages, **variables):
    require("micromamba")
    create = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge"]
    subprocess.run([*create, *packages], env={**os.environ, **variables}, check=True)
    return folder
