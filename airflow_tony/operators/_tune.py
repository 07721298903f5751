from collections.abc import Mapping, Sequence
from typing import Any

from airflow_tony.operators._train import TonyTrainOperator

_STUDY_FIELDS = ("parameters", "minimize", "maximize", "trials", "parallel", "sampler", "prune", "prune_after")


class TonyTuneOperator(TonyTrainOperator):
    """Runs a job many times, with parameters that Optuna chooses, and publishes the best trial's model.

    Takes the arguments of TonyTrainOperator, and the fields of a job's `study`. Its result is the best trial's, and has
    that trial's parameters under `study`. A retry repeats no trial that has finished.

    :param parameters: for each name, a list of choices or a range such as `{"low": 0.001, "high": 0.1, "log": True}`.
        A value goes where the command or `env` has `{name}`, or else to the end of the command as `--name=value`
    :param minimize: the reported metric by which trials are ranked. Give this or `maximize`
    """

    template_fields: Sequence[str] = (*_STUDY_FIELDS, *TonyTrainOperator.template_fields)
    ui_color = "#ffec99"

    def __init__(
        self,
        *,
        parameters: Mapping[str, Sequence[Any] | Mapping[str, Any]],
        minimize: str | None = None,
        maximize: str | None = None,
        trials: int | str | None = None,
        parallel: int | str | None = None,
        sampler: str | None = None,
        prune: bool | str | None = None,
        prune_after: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.parameters = parameters
        self.minimize = minimize
        self.maximize = maximize
        self.trials = trials
        self.parallel = parallel
        self.sampler = sampler
        self.prune = prune
        self.prune_after = prune_after

    def _fields(self) -> dict[str, Any]:
        return {**super()._fields(), "study": {name: getattr(self, name) for name in _STUDY_FIELDS}}
