"""The types of a job's fields, each with its check."""

import os
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from airflow_tony._core.job.resources import Resource
from airflow_tony._core.job.units import format_duration, format_size, parse_date, parse_duration, parse_size

_LEAST_MEMORY_MIB = 64
_LARGEST_SIZE_MIB = 64 * 1024 * 1024
_LONGEST_TEXT_BYTES = 100_000  # Linux refuses an argument or a variable of 128 KiB
_MOST_CHOICES = 1000
_MOST_PATHS = 10_000
_NUMBER = r"[-+]?(?:\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:[eE][-+]?\d{1,2})?"
_SET_BY_US = re.compile(
    r"TF_CONFIG|CLUSTER_SPEC|JOB_NAME|JOB_ID|TASK_INDEX|TASK_NUM|IS_CHIEF|SESSION_ID|ATTEMPT_NUMBER|TB_PORT"
    r"|TONY_(TRIAL|LAUNCHER_PER_START|CHECKPOINT_DIR|TENSORBOARD_DIR|OUTPUT_DIR|SOCKET|RUN|SECRETS|START_FROM"
    r"|LIVE_INPUTS|INPUT_.*)"
)


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None:
        raise ValueError('has no value. Write "" for empty text')
    if not isinstance(value, str | int | float):
        raise ValueError("must be text. In YAML, put it in quotes")
    text = str(value)
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    if len(text.encode()) > _LONGEST_TEXT_BYTES:
        raise ValueError(f"is longer than {_LONGEST_TEXT_BYTES:,} bytes. Ship it as a file")
    return text


def _command(value: object) -> str | list[str]:
    command = [_text(argument) for argument in value] if isinstance(value, list | tuple) else _text(value)
    if not command or not (command if isinstance(command, str) else command[0]).strip():
        raise ValueError("must not be empty")
    return command


def _paths(value: object) -> str | list[str]:
    if not isinstance(value, list | tuple):
        return _text(value)
    if not 0 < len(value) <= _MOST_PATHS or not all(paths := [_text(path) for path in value]):
        raise ValueError(f"must have 1 to {_MOST_PATHS:,} paths, none of them empty")
    return paths


def _size(value: object, least_mib: int) -> str:
    mib = parse_size(value)
    if not least_mib <= mib <= _LARGEST_SIZE_MIB:
        raise ValueError(f"must be between {least_mib}m and 64t, not {value}")
    return format_size(mib)


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[^=\0\s]+", name):
        raise ValueError("is not a valid name for an environment variable")
    if _SET_BY_US.fullmatch(name):
        raise ValueError("is set for each task by airflow-tony, and cannot be overridden")
    return name


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("must begin with a letter and have up to 64 ASCII letters, digits, _ and -")
    return name


def _tag(tag: str) -> str:
    if not re.fullmatch(r"[ -+\--~]{1,100}", tag) or tag.lower().startswith(("tony-run-", "tony-claim-")):
        raise ValueError(
            "must be up to 100 ASCII characters, with no comma, and must not begin with tony-run- or tony-claim-"
        )
    return tag


def _image(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w./:@-]{0,300}", name, re.ASCII):  # YARN pastes it into a shell script
        raise ValueError("must name a Docker image, such as team/tensorflow:2.22")
    return name


def _framework(name: str) -> str:
    if name.lower() == "horovod":
        raise ValueError(
            "Horovod is not supported. For the same all-reduce training, use tensorflow with "
            "MultiWorkerMirroredStrategy, or pytorch with DistributedDataParallel"
        )
    return name.lower()


def _listener(reference: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*", reference):
        raise ValueError("must name a module and a function in it, such as notify:on_change")
    return reference


def _file(text: str) -> str:
    name = Resource.parse(text).rename
    if name is not None and (name in ("", ".", "..") or "/" in name):
        raise ValueError("must have a plain name after ::, as in data/2013.csv::train.csv")
    return text


def _working_path(text: str) -> str:
    path = os.path.normpath(text)
    if os.path.isabs(path) or path.split("/")[0] in ("..", "~") or re.match(r"\w+:/", text):
        raise ValueError("must be inside the task's working directory, such as ./checkpoints")
    return path


def _container_variables(variables: dict[str, str]) -> dict[str, str]:
    for name, value in for_yarn(variables).items():  # YARN pastes these into a shell script
        if not re.fullmatch(r"\w+=[\w./:,@+= -]*", f"{name}={value}", re.ASCII):
            raise ValueError(
                f"{name} is for YARN itself, and may hold only letters, digits, spaces and _ . / : , @ + = -"
            )
    return variables


def for_yarn(container_env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in container_env.items() if name.startswith("YARN_CONTAINER_RUNTIME_")}


def _secret_source(value: object) -> str:
    """Its error repeats nothing, since the value may be the secret itself."""
    if not (isinstance(value, str) and re.fullmatch(r"(env|file|connection|variable):[^\0\n]{1,1000}", value)):
        raise ValueError("must say where the secret is: env:NAME, file:PATH, connection:ID or variable:KEY")
    return value


def _secrets(value: object) -> object:
    listed = _listed(value)
    return {name: f"env:{name}" for name in map(str, listed)} if isinstance(listed, list | tuple) else value


def bounds_of(threshold: str) -> list[tuple[str, float]]:
    found = [re.fullmatch(rf"\s*([<>]=?)\s*({_NUMBER})\s*", part) for part in threshold.split(",")]
    if not all(found):
        raise ValueError(f'must be a bound, such as ">= 0.7" or {{max: 0.5}}, not {threshold!r:.100}')
    return [(match[1], float(match[2])) for match in found if match]


def _threshold(value: object) -> str:
    if isinstance(value, Mapping) and value and value.keys() <= {"min", "max"}:
        value = ", ".join(f"{'>=' if key == 'min' else '<='} {bound}" for key, bound in value.items())
    return ", ".join(f"{comparison} {bound}" for comparison, bound in bounds_of(str(value)))


def _parameter_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w.-]{0,63}", name, re.ASCII):
        raise ValueError("must begin with a letter and have up to 64 ASCII letters, digits, _, . and -")
    return name


def _number(value: object) -> int | float:
    """Also from text: a template gives that, and so does YAML for 1e-5."""
    if isinstance(value, str) and re.fullmatch(_NUMBER, value.strip()):
        value = int(value) if re.fullmatch(r"\s*[-+]?\d+\s*", value) else float(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 2**53:
        raise ValueError(f"must be a number, not {value!r:.100}")
    return value if isinstance(value, int) else float(value)


def choices(values: list[object] | tuple[object, ...]) -> list[bool | int | float | str]:
    if not 0 < len(values) <= _MOST_CHOICES:
        raise ValueError(f"must have between 1 and {_MOST_CHOICES:,} choices")
    if wrong := [each for each in values if not isinstance(each, str | int | float) or len(str(each)) > 1000]:
        raise ValueError(f"each choice must be a number, true, false or a short text, not {wrong[0]!r:.100}")
    if len(set(values)) < len(values):
        raise ValueError("has the same choice twice")
    return [
        each if isinstance(each, bool) else _text(each) if isinstance(each, str) else _number(each) for each in values
    ]


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


Text = Annotated[str, BeforeValidator(_text)]
Word = Annotated[str, Field(min_length=1), BeforeValidator(_text)]
Words = Annotated[list[Word], BeforeValidator(_listed)]
Paths = Annotated[str | list[str], PlainValidator(_paths)]
Command = Annotated[str | list[str], PlainValidator(_command)]
Size = Annotated[str, BeforeValidator(lambda value: _size(value, 1))]
Memory = Annotated[str, BeforeValidator(lambda value: _size(value, _LEAST_MEMORY_MIB))]
Duration = Annotated[timedelta, PlainValidator(parse_duration), PlainSerializer(format_duration, return_type=str)]
Date = Annotated[datetime, PlainValidator(parse_date), PlainSerializer(datetime.isoformat, return_type=str)]
Variables = dict[Annotated[str, AfterValidator(_variable_name)], Text]
Secrets = Annotated[
    dict[Annotated[str, AfterValidator(_variable_name)], Annotated[str, PlainValidator(_secret_source)]],
    BeforeValidator(_secrets),
]
ContainerVariables = Annotated[Variables, AfterValidator(_container_variables)]
Framework = Annotated[Word, AfterValidator(_framework)]
Listeners = Annotated[list[Annotated[Text, AfterValidator(_listener)]], BeforeValidator(_listed), Field(max_length=8)]
File = Annotated[Word, AfterValidator(_file)]
WorkingPath = Annotated[Word, AfterValidator(_working_path)]
Image = Annotated[Text, AfterValidator(_image)]
Identifier = Annotated[str, AfterValidator(_identifier)]
ParameterName = Annotated[str, AfterValidator(_parameter_name)]
Number = Annotated[int | float, PlainValidator(_number)]
Tag = Annotated[Text, AfterValidator(_tag)]
Threshold = Annotated[str, BeforeValidator(_threshold)]
Margins = dict[Literal["auc", "accuracy", "log_loss", "rmse", "mae"], Annotated[float, Field(allow_inf_nan=False)]]
ReadOption = Literal[
    "format", "header", "delimiter", "encoding", "quote", "escape", "decimal", "skip_rows", "null_values", "fill"
]
Count = Annotated[int, Field(ge=0, le=1_000_000), BeforeValidator(_not_bool)]
ExitCodes = Annotated[list[Annotated[int, Field(ge=1, le=255), BeforeValidator(_not_bool)]], BeforeValidator(_listed)]
PositiveCount = Annotated[int, Field(ge=1, le=1_000_000), BeforeValidator(_not_bool)]
