"""Restarts a task as a fork of a standby interpreter that has imported TensorFlow already.

`observer` records the import in a cold start, `standby` repeats it and forks, and `preloaded` checks in the fork that
the script imports it in the same way. They run in the user's interpreter, under the launcher's rule on imports. The
executor's side is `executor/process/starter.py`. The names below are all that the two sides exchange.
"""

OBSERVE_VARIABLE = "TONY_LAUNCHER_OBSERVE"  # the folder of the files below
STANDBY_VARIABLE = "TONY_LAUNCHER_STANDBY"  # the standby's socket, a colon, and that folder
_PORTS = ("TB_PORT", "TONY_FENCED_PORT", "TONY_SPARE_PORT")
PER_START_VARIABLES = ("TF_CONFIG", "CLUSTER_SPEC", "ATTEMPT_NUMBER", "SESSION_ID", *_PORTS)
MORE_PER_START_VARIABLE = "TONY_LAUNCHER_PER_START"  # names more of those, in a trial or an elastic job

RECIPE_FILE = "recipe"  # for the standby: how the cold start imported the framework
OBSERVED_FILE = "observed"  # for the executor: the import's resident and virtual bytes. Empty if it cannot be repeated
IMPORT_ONLY_FILE = "import-only"  # for the observer: the script is to end once it has imported the framework
REQUEST_FILE = "request"  # for a fork: its working directory, its log and its variables, with a NUL between them
ARGUMENTS_FILE = "arguments"  # for a trial's fork: the script's arguments, each ended by a NUL
ABORTED_FILE = "aborted"  # for the executor: why a fork has ended itself

# A standby sends lines: READY or UNUSABLE, and then, for each byte that it receives, a fork's process id or UNUSABLE.
READY = "ready"
UNUSABLE = "unusable: "  # the reason follows
