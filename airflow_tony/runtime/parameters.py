"""Puts a trial's parameters where a command or a variable has `{name}`."""

import re
import shlex
from collections.abc import Callable, Mapping

from airflow_tony.runtime.warm_start import MORE_PER_START_VARIABLE

_PLACEHOLDER = re.compile(r"(?<!\$)\{([\w.-]+)\}")
_SHELL_PART = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\\'"]+""", re.DOTALL)
_ESCAPES: dict[str, Callable[[str], str]] = {
    "'": lambda text: text.replace("'", "'\\''"),
    '"': lambda text: re.sub(r'([\\"$`])', r"\\\1", text),
}


def names_in(text: str) -> set[str]:
    return set(_PLACEHOLDER.findall(text))


def filled(text: str, parameters: Mapping[str, object], escape: Callable[[str], str] = str) -> str:
    """Braces around any other word stay as they are."""
    return _PLACEHOLDER.sub(
        lambda found: escape(str(parameters[found[1]])) if found[1] in parameters else found[0], text
    )


def filled_command(command: str | list[str], parameters: Mapping[str, object]) -> str | list[str]:
    """A value stays text, whatever it holds. An argument that only an empty value makes up is left out."""
    if isinstance(command, list):
        return [text for word in command if (text := filled(word, parameters)) or not word]
    return _SHELL_PART.sub(lambda part: filled(part[0], parameters, _ESCAPES.get(part[0][0], _quoted)), command)


def trial_variables(env: Mapping[str, str], number: int, parameters: Mapping[str, object]) -> dict[str, str]:
    """Those that differ from trial to trial."""
    own = {name: filled(text, parameters) for name, text in env.items() if names_in(text) & parameters.keys()}
    own["TONY_TRIAL"] = str(number)
    return {**own, MORE_PER_START_VARIABLE: " ".join(own)}


def _quoted(text: str) -> str:
    return text and shlex.quote(text)
