"""A package named tensorflow that records what its import saw, for the tests of warm starts."""

from tests.support.rig import write_files

_SOURCE = """
import os, random
imported_by, flavour, word = os.getpid(), os.environ.get("FLAVOUR"), random.getrandbits(32)
os.environ["SET_BY_IMPORT"] = "yes"
ballast = b"x" * int(os.environ.get("BALLAST_MIB", 0)) * 2**20
"""


def with_small_tensorflow(rig):
    """A job's `env`."""
    return {"PYTHONPATH": str(write_files(rig.folder / "packages", {"tensorflow/__init__.py": _SOURCE}))}
