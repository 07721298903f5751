"""Importing this starts a Ray that stays on this machine."""

import os
import tempfile
from pathlib import Path

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray on the loopback address
# Without this file, Ray asks the clouds' metadata addresses where it runs, even with its usage reports off.
home = tempfile.TemporaryDirectory(prefix="ray-")
os.environ["HOME"] = os.environ["RAY_TMPDIR"] = home.name
Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")

import ray  # noqa: E402

ray.init(address="local", include_dashboard=False, logging_level="ERROR")
