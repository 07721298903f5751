"""Asks Optuna. Each answer follows from the trials so far and a seed, so Optuna has no state to lose."""

import math
import warnings
from collections.abc import Collection, Iterable
from random import Random

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from airflow_tony._core.run_store.plan import RangePlan, StudyPlan
from airflow_tony._core.run_store.records import Parameter, Parameters
from airflow_tony._core.run_store.trials import Trial

_MOST_RANDOM_TRIALS = 10  # Optuna's default, which would be all of a small study
_LEAST_TRIALS_TO_COMPARE = 3
_MOST_DRAWS = 20_000
# Optuna would pass over a failed trial and try its like again. As a pruned one with no value, it counts as the worst.
_STATES = {"succeeded": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.PRUNED}


class OptunaSampler:
    def __init__(self, plan: StudyPlan, seed: str) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        warnings.filterwarnings("ignore", "The distribution is specified by")  # a step that does not reach `high`
        self._plan = plan
        self._seed = seed
        self._distributions = {name: _distribution(each) for name, each in plan.parameters.items()}

    def suggest(self, number: int, trials: Collection[Trial]) -> Parameters:
        seed = Random(f"{self._seed}/{number}").getrandbits(32)
        at_random = self._study(optuna.samplers.RandomSampler(seed), ())
        study = at_random
        if self._plan.sampler == "tpe":
            first = min(_MOST_RANDOM_TRIALS, max(_LEAST_TRIALS_TO_COMPARE, self._plan.trials // 3))
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=first, constant_liar=True)
            study = self._study(sampler, (self._frozen(trial, max(trial.reports, default=0)) for trial in trials))
        tried = [trial.parameters for trial in trials]
        for _ in range(_MOST_DRAWS):  # in a small space, Optuna returns to what it has tried
            suggested = study.ask(self._distributions).params
            if (parameters := {name: self._rounded(name, value) for name, value in suggested.items()}) not in tried:
                break
            study = at_random
        return parameters

    def should_prune(self, trial: Trial, trials: Collection[Trial]) -> bool:
        """Trials are compared by how often they have reported, since their steps may differ with their batch size."""
        place = max(trial.reports)
        others = [each for each in trials if each.state == "succeeded" and place in each.reports]
        if not any(max(each.reports) > place for each in others):  # it may be about to end by itself
            return False
        pruner = optuna.pruners.MedianPruner(_LEAST_TRIALS_TO_COMPARE, self._plan.prune_after or 0)
        study = self._study(None, (self._frozen(each, place) for each in others))
        return bool(pruner.prune(study, self._frozen(trial, *trial.reports)))

    def _study(self, sampler: optuna.samplers.BaseSampler | None, trials: Iterable[FrozenTrial]) -> optuna.Study:
        study = optuna.create_study(sampler=sampler, direction="maximize" if self._plan.maximizes else "minimize")
        study.add_trials(trials)
        return study

    def _frozen(self, trial: Trial, *places: int) -> FrozenTrial:
        reports = {} if trial.state == "failed" else trial.reports
        values = {place: reports[place].value for place in places if place in reports}
        return create_trial(
            state=_STATES.get(trial.state, TrialState.RUNNING),
            value=trial.value if trial.state == "succeeded" else None,
            params=trial.parameters,
            distributions=self._distributions,
            intermediate_values={place: math.nan if isinstance(v, str) else v for place, v in values.items()},
        )

    def _rounded(self, name: str, value: Parameter) -> Parameter:
        """To a number that a person can read and copy."""
        known = self._distributions[name]
        if not isinstance(known, FloatDistribution):
            return value
        return min(max(float(f"{value:.{14 if known.step else 6}g}"), known.low), known.high)


def _distribution(given: RangePlan | list[Parameter]) -> BaseDistribution:
    if isinstance(given, list):
        return CategoricalDistribution(given)
    if given.is_whole:
        return IntDistribution(int(given.low), int(given.high), given.log, int(given.step or 1))
    return FloatDistribution(given.low, given.high, given.log, given.step)
