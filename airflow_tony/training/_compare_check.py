"""Finds what would keep a model from being compared, before any time is spent on training it.

The arguments are the job's `compare` as JSON, and the file that gets the problem, if there is one.
"""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _problem(settings: dict[str, Any]) -> str | None:
    if missing := [name for name in ("tensorflow", "pyarrow") if not find_spec(name)]:
        return f"The job's environment lacks {' and '.join(missing)}, which scoring a model needs."
    from ._compare import Validation

    try:
        Validation(settings)
    except (ValueError, TypeError) as error:
        return str(error)
    return None


if __name__ == "__main__" and (problem := _problem(json.loads(sys.argv[1]))):
    Path(sys.argv[2]).write_text(problem, encoding="utf-8")
