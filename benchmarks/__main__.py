"""Runs the named groups of benchmarks, or all. Exits with 1 if a target was missed."""

import subprocess
import sys

_GROUPS = {
    "orchestration": ["orchestration"],
    "steps": ["steps"],
    "fit": ["fitting"],
    "transfer": ["transfer"],
    "scale": ["scale", "watching"],
    "recovery": ["recovery"],
    "elastic": ["elastic"],
    "ray": ["ray_train"],
    "input": ["streaming", "network_input", "planning", "checkpointing"],
    "feed": ["feeding", "following"],
    "tuning": ["tuning"],
    "pages": ["pages"],
    "parsing": ["parsing"],
}


def main() -> None:
    names = [name for argument in sys.argv[1:] for name in argument.split(",")] or list(_GROUPS)
    if unknown := [name for name in names if name not in _GROUPS]:
        sys.exit(f"There is no benchmark named {unknown[0]}. ONLY takes {', '.join(_GROUPS)}.")
    failed = []
    for module in (module for name in names for module in _GROUPS[name]):
        print(f"\n== {module}", flush=True)
        if subprocess.call([sys.executable, "-m", f"benchmarks.{module}"]):
            failed.append(module)
    if failed:
        sys.exit(f"\nMissed a target, or failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
