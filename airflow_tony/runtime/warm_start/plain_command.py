"""Whether a command does nothing but start Python on a file or a module, the same way in every start."""

import posixpath
import re
import shlex
from collections.abc import Collection
from itertools import dropwhile

_QUOTED = re.compile(r"""\\.|'[^']*'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_SHELLS_OWN = re.compile(r"exec|\w+=.*", re.DOTALL)
_HARMLESS_FLAG = re.compile(r"-[uBObqs]+|-[WX].+")


def is_plain_python(command: str | list[str], constant_variables: Collection[str]) -> bool:
    words = command if isinstance(command, list) else _words(command.strip(), constant_variables)
    return first_argument(words, may_assign=isinstance(command, str)) is not None


def first_argument(words: list[str], *, may_assign: bool) -> int | None:
    """Where the arguments of the file or the module begin. None unless the words start Python on one."""
    rest = dropwhile(lambda each: may_assign and _SHELLS_OWN.fullmatch(each[1]), enumerate(words, 1))
    if not re.fullmatch(r"python[\d.]*", posixpath.basename(next(rest, (0, ""))[1])):
        return None
    for count, word in rest:
        if word in ("-W", "-X"):
            next(rest, None)
        elif not _HARMLESS_FLAG.fullmatch(word):
            return count + (word == "-m") if word.startswith("-m") or not word.startswith("-") else None
    return None


def _words(line: str, constant_variables: Collection[str]) -> list[str]:
    """None at all if the shell has more to do than to fill in constants."""
    bare = _QUOTED.sub("", line)
    expanded = " ".join([bare, *(re.sub(r"\\.", "", match[1] or "") for match in _QUOTED.finditer(line))])
    if any((plain or braced) not in constant_variables for plain, braced in _VARIABLE.findall(expanded)):
        return []
    if re.search(r"""[;&|<>()*?\[\n'"]""", bare) or re.search(r"[$`]", _VARIABLE.sub("", expanded)):
        return []
    return shlex.split(line.replace("\\\n", ""))
