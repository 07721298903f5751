"""A job that scores a data set with a SavedModel."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from airflow_tony._core.job import fields
from airflow_tony._core.job.model import Input, Model, Role, ScoringJob, TablePartition
from airflow_tony._core.job.problems import InvalidJobError

_MODULE = "airflow_tony.training._scoring"
_OPTIONAL_FIELDS = {"encoding", "quote", "escape", "decimal", "skip_rows", "null_values", "fill"}
_CONTAINER_FIELDS = {"memory", "vcores", "gpus", "node_label", "image"}


class Scoring(Model):
    model: fields.Word
    data: Input
    output_path: fields.Word | None = None
    output_table: fields.Word | None = None
    partition: dict[str, fields.Word] = Field(default_factory=dict)
    output_catalog: fields.Word | None = None
    key_columns: fields.Words = Field(default_factory=list)
    columns: fields.Words | None = None
    signature: fields.Word = "serving_default"
    batch_size: fields.PositiveCount = 1024
    format: fields.Word | None = None
    header: bool | list[fields.Word] | None = None
    delimiter: fields.Word | None = None
    encoding: fields.Word | None = None
    quote: Literal['"', ""] | None = None
    escape: Literal['"', "\\"] | None = None
    decimal: Literal[".", ","] | None = None
    skip_rows: fields.Count | None = None
    null_values: list[str] | None = None
    fill: dict[str, bool | int | float | str] | int | float | str | None = None
    overwrite: bool = False
    workers: fields.PositiveCount = 1
    memory: fields.Memory = "2g"
    vcores: fields.PositiveCount = 1
    gpus: fields.Count = 0
    node_label: fields.Word | None = None
    image: fields.Image | None = None

    @field_validator("data", mode="before")
    @classmethod
    def _as_input(cls, data: Any) -> Any:
        return {**(data if isinstance(data, Mapping) else {"path": data}), "mode": "stream"}

    @model_validator(mode="after")
    def _check_output(self) -> "Scoring":
        if bool(self.output_path) == bool(self.output_table):
            raise InvalidJobError([(("output_path",), "give either output_path or output_table")])
        for name in ("partition", "output_catalog"):
            if getattr(self, name) and not self.output_table:
                raise InvalidJobError([((name,), "is only for output_table")])
        return self

    def job(self, **job_fields: Any) -> ScoringJob:
        # In the command, so that a change of any starts afresh.
        reading = self.model_dump(
            include={"key_columns", "columns", "signature", "batch_size", "format", "header", "delimiter"}
        )
        reading |= self.model_dump(include=_OPTIONAL_FIELDS, exclude_none=True)
        table = self.output_table and TablePartition(
            table=self.output_table, partition=self.partition, catalog=self.output_catalog
        )
        return ScoringJob(
            command=["python", "-m", _MODULE, json.dumps(reading)],
            roles={"worker": Role(instances=self.workers, **self.model_dump(include=_CONTAINER_FIELDS))},
            inputs={"model": Input(path=self.model), "data": self.data},
            scores=self.output_path,
            output_table=table or None,
            key_columns=self.key_columns,
            overwrite=self.overwrite,
            format=self.format,
            **job_fields,
        )
