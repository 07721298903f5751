"""Looks up a job's secrets, each time that it is submitted. Only their names and sources are ever stored."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from airflow_tony._backends.settings import described
from airflow_tony._errors import InputError, NotYetError, UnusableInputError

Sources = Mapping[str, Callable[[str], str]]
_LARGEST_BYTES = 100_000  # Linux refuses a variable of 128 KiB


def _from_variable(name: str) -> str:
    if name not in os.environ:
        raise InputError(f"the variable {name} is not set where the job is submitted.")
    return os.environ[name]


def _from_file(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return file.read(_LARGEST_BYTES + 4).decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Encode it, as with base64.") from None


BUILT_IN_SOURCES: Sources = {"env": _from_variable, "file": _from_file}


def look_up(references: Mapping[str, str], sources: Sources) -> dict[str, str]:
    values = {}
    for name, reference in references.items():
        kind, _, key = reference.partition(":")
        if kind not in sources:
            raise InputError(f"secrets.{name}: only an Airflow task can read {reference}. Use env: or file: here.")
        try:
            values[name] = value = sources[kind](key)
        except InputError as error:
            raise NotYetError(f"secrets.{name}: {error}") from None
        if "\0" in value or len(value.encode(errors="replace")) > _LARGEST_BYTES:
            raise InputError(f"secrets.{name}: must have no NUL character, and {_LARGEST_BYTES:,} bytes at most.")
    return values


def look_up_setting(reference: str, sources: Sources) -> str:
    """That of `catalog_credential`. An error repeats nothing, since the setting may be the secret itself."""
    kind, _, key = reference.partition(":")
    if kind not in sources or not key:
        raise UnusableInputError(
            f"{described('catalog_credential')} must say where the secret is: env:NAME or file:PATH, or in Airflow "
            "also connection:ID or variable:KEY."
        )
    try:
        return sources[kind](key)
    except InputError as error:
        raise InputError(f"{described('catalog_credential')}: {error}") from None
