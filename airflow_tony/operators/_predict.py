import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.config import with_job_defaults
from airflow_tony._airflow.version_compat import Asset
from airflow_tony.operators._base import JobOperator, PathLike

if TYPE_CHECKING:
    from airflow_tony._airflow.task_try import TaskTry
    from airflow_tony._core.job.model import Job

_SCORING_FIELDS = (
    *("model", "data", "output_path", "output_table", "partition", "output_catalog"),
    *("key_columns", "columns", "signature", "batch_size"),
    *("format", "header", "delimiter", "encoding", "quote", "escape", "decimal", "skip_rows", "null_values", "fill"),
    *("overwrite", "workers", "memory", "vcores", "gpus", "node_label", "image"),
)
_PLAIN_NAME = re.compile(r"[\w/:.=+-]+", re.ASCII)  # an Asset is made before any template is rendered


class TonyPredictOperator(JobOperator):
    """Scores `data` with a SavedModel, into Parquet at `output_path` or into a `partition` of `output_table`.

    A retry does only the parts that are missing.
    Returns the keys of `tony status --json`, with the folder of the scores as `output`. It also takes the
    arguments of JobOperator.
    """

    template_fields: Sequence[str] = (*_SCORING_FIELDS, *JobOperator.template_fields)
    ui_color = "#d0ebff"

    def __init__(
        self,
        *,
        model: PathLike,
        data: PathLike | Sequence[PathLike] | Mapping[str, Any],
        output_path: PathLike | None = None,
        output_table: str | None = None,
        partition: Mapping[str, Any] | None = None,
        output_catalog: str | None = None,
        key_columns: str | Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        signature: str | None = None,
        batch_size: int | str | None = None,
        format: str | None = None,
        header: bool | Sequence[str] | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        quote: str | None = None,
        escape: str | None = None,
        decimal: str | None = None,
        skip_rows: int | str | None = None,
        null_values: Sequence[str] | None = None,
        fill: Mapping[str, Any] | float | str | None = None,
        overwrite: bool | str | None = None,
        workers: int | str | None = None,
        memory: str | None = None,
        vcores: int | str | None = None,
        gpus: int | str | None = None,
        node_label: str | None = None,
        image: str | None = None,
        **kwargs: Any,
    ) -> None:
        if output_table and not kwargs.get("wait_for_completion", True):
            raise ValueError("With output_table, the task must wait for its run, because it commits the scores itself.")
        if "outlets" not in kwargs and isinstance(output_table, str) and _PLAIN_NAME.fullmatch(output_table):
            kwargs["outlets"] = [Asset(output_table)]
        super().__init__(**kwargs)
        self.model = model
        self.data = data
        self.output_path = output_path
        self.output_table = output_table
        self.partition = partition
        self.output_catalog = output_catalog
        self.key_columns = key_columns
        self.columns = columns
        self.signature = signature
        self.batch_size = batch_size
        self.format = format
        self.header = header
        self.delimiter = delimiter
        self.encoding = encoding
        self.quote = quote
        self.escape = escape
        self.decimal = decimal
        self.skip_rows = skip_rows
        self.null_values = null_values
        self.fill = fill
        self.overwrite = overwrite
        self.workers = workers
        self.memory = memory
        self.vcores = vcores
        self.gpus = gpus
        self.node_label = node_label
        self.image = image

    def _result(self, status: dict[str, Any], task_try: "TaskTry") -> Any:
        return {**status, "output": status["published"]}

    def _job(self, default_name: str, context: Any, scratch: Path) -> "Job":
        from airflow_tony._core.job.scoring import Scoring

        scoring = Scoring(**{name: getattr(self, name) for name in _SCORING_FIELDS})
        return scoring.job(name=default_name, **with_job_defaults(self._given_fields()))
