"""Reads job files."""

import json
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from airflow_tony._errors import InputError

_LARGEST_FILE_BYTES = 256 * 1024
_MOST_MERGED_KEYS = 10_000


class _TextLoader(yaml.SafeLoader):
    """Leaves every value as it was typed. YAML 1.1 would turn 007 into 7, 1.10 into 1.1 and `no` into False."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > _MOST_MERGED_KEYS:  # in older PyYAML, merges of merges grow exponentially
            problem = f"this mapping has more than {_MOST_MERGED_KEYS:,} keys"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


def read_job_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from None
    if len(content) > _LARGEST_FILE_BYTES:
        raise InputError(f"{path} is larger than a job file may be ({_LARGEST_FILE_BYTES // 1024} KiB).")
    values = parse_yaml(content, str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no job. It needs keys and values, such as `command: python train.py`.")
    return values


def parse_yaml(content: bytes | str, source: str) -> Any:
    try:
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if isinstance(content, bytes) and "\N{NO-BREAK SPACE}".encode() in content:
            hint = " The file has no-break spaces, which YAML does not accept. Replace them with ordinary spaces."
        raise InputError(f"{source}{where}: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source}, position {error.position}: {error.reason}. Save it as UTF-8 text.") from None
    except (RecursionError, ValueError, KeyError, AttributeError):  # deep nesting, or a tag that does not fit
        raise InputError(f"{source} is not plain YAML. Use only mappings, lists and text.") from None


def with_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(values)
    for dotted, value in overrides.items():
        *parents, last = dotted.split(".")
        mapping = result
        for key in parents:
            inner = mapping.get(key) or {}
            if isinstance(inner, str) and mapping is result.get("inputs"):
                inner = {"path": inner}
            if not isinstance(inner, Mapping):
                raise InputError(f"{dotted}: cannot be set, because {key} is a single value and has no keys.")
            mapping[key] = dict(inner)  # a copy, since YAML's aliases share their values
            mapping = mapping[key]
        mapping[last] = value
        if value is None and parents:
            del mapping[last]
    return result


def with_typed_read_options(values: dict[str, Any]) -> dict[str, Any]:
    """Those of `compare.read` go to `training.dataset`, which takes no text for a number or a boolean."""
    if not (isinstance(compare := values.get("compare"), dict) and isinstance(read := compare.get("read"), dict)):
        return values
    typed = {name: _typed(read[name]) for name in ("header", "skip_rows", "fill") if name in read}
    if isinstance(fill := read.get("fill"), dict):
        typed["fill"] = {column: _typed(value) for column, value in fill.items()}
    return {**values, "compare": {**compare, "read": read | typed}}


def _typed(value: Any) -> Any:
    with suppress(ValueError):  # JSON has no 007, which so stays text
        if (
            isinstance(value, str)
            and value[:1] not in "[{"
            and isinstance(found := json.loads(value.lower()), int | float)
        ):
            return found
    return value
