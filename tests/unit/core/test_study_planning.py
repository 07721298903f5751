"""What a study's fields may hold, and how its parameters reach a command."""

import subprocess
import sys

import pytest

from airflow_tony import InputError, Job
from airflow_tony._core.client.changes import changes, decide
from airflow_tony._core.client.study_planning import with_study
from airflow_tony._core.run_store.plan import Plan, Policy, RangePlan, RolePlan
from airflow_tony.runtime.parameters import filled_command, trial_variables

RATE = {"low": "1e-5", "high": 0.1, "log": True}


def planned(commands=("python train.py",), env=None, said=None, **study):
    job = Job(command="x", study={"parameters": {"rate": RATE}, "minimize": "loss", **study})
    assert Job(**job.model_dump()) == job
    roles = {
        name: RolePlan(1, 512, 1, 0, command, env or {}, True)
        for name, command in zip(("worker", "ps", "board"), commands, strict=False)
    }
    return with_study(Plan("job", roles, Policy()), job.study, ([] if said is None else said).append)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"maximize": "auc"}, "study: give either minimize or maximize"),
        ({"parameters": {}}, "study.parameters: must number between 1 and 50, not 0"),
        ({"trials": 5000}, "study.trials: must number between 1 and 1,000"),
        ({"paralel": 2}, "study.paralel: unknown key. Did you mean parallel?"),
        ({"parameters": {"a b": [1]}}, "study.parameters.a b: must begin with a letter"),
        ({"parameters": {"x": 0.1}}, "study.parameters.x: must be a list of choices, or a range"),
        ({"parameters": {"x": []}}, "study.parameters.x: must have between 1 and 1,000 choices"),
        ({"parameters": {"x": [1, 1.0]}}, "has the same choice twice"),
        ({"parameters": {"x": [[64, 32]]}}, "each choice must be a number, true, false or a short text"),
        ({"parameters": {"x": {"min": 1, "high": 2}}}, "study.parameters.x.low: is required"),
        ({"parameters": {"x": {"low": 1, "high": float("inf")}}}, "study.parameters.x.high: must be a number"),
        ({"parameters": {"x": {"low": 2, "high": 1}}}, "low must be less than high"),
        ({"parameters": {"x": {"low": 0, "high": 1}}}, "write 0.0 and 1.0"),
        ({"parameters": {"x": {"low": 0, "high": 9, "log": True}}}, "with log, low must be above 0"),
        ({"parameters": {"x": {"low": 0, "high": 9, "step": 0}}}, "step must be above 0"),
        ({"commands": ["python train.py | tee log"]}, "Write {rate} where the value belongs"),
    ],
)
def test_a_bad_study_is_refused_with_its_field(study, message):
    with pytest.raises(InputError) as refusal:
        planned(**study)
    assert message in str(refusal.value)


def test_a_missing_optuna_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(InputError, match=r"airflow-tony\[optuna\]"):
        planned()


def test_a_study_has_no_more_trials_than_combinations():
    parameters = {"rate": {"low": 0.1, "high": 0.3, "step": 0.1}, "depth": {"low": "1", "high": "2"}}
    study = planned(parameters=parameters, parallel=10).study
    assert (study.trials, study.parallel, study.parameters["depth"].is_whole) == (6, 6, True)
    assert planned().study.parameters["rate"] == RangePlan(0.00001, 0.1, True)


def test_a_parameter_without_a_place_becomes_a_flag_of_the_training_script_alone():
    commands = "python train.py -n {depth} 'a|b'\n", ["python", "train.py", "--ps"], "python board.py"
    roles = planned(commands, parameters={"rate": RATE, "depth": [1], "kind": ["a"]}, env={"KIND": "{kind}"}).roles
    assert [role.command for role in roles.values()] == [
        "python train.py -n {depth} 'a|b' --rate={rate}",
        ["python", "train.py", "--ps", "--rate={rate}"],
        "python board.py",
    ]


def test_a_variable_that_tensorflow_reads_at_its_import_rules_out_warm_starts():
    assert planned(env={"RATE": "{rate}"}).policy.warm_start
    assert not planned(env={"TF_XLA_FLAGS": "{rate}"}).policy.warm_start


@pytest.mark.parametrize("value", ["relu", "two words", 'it\'s "$HOME" `id` \\ ; *', "{x}"])
def test_a_value_stays_text_in_a_shell_command(value):
    command = filled_command(
        """x=1; printf '%s\\n' {x} "a {x}" '{"k": {x}}' ${x} {other} {none}""", {"x": value, "none": ""}
    )
    printed = subprocess.check_output(["bash", "-c", command], text=True).splitlines()
    assert printed == [value, f"a {value}", f'{{"k": {value}}}', "1", "{other}"]
    assert filled_command(["", "{x}", "{none}"], {"x": value, "none": ""}) == ["", value]
    assert trial_variables({"A": "{x}", "B": "{y}"}, 3, {"x": value}).items() >= {("A", value), ("TONY_TRIAL", "3")}


def test_more_trials_resume_a_study_and_other_parameters_or_code_start_it_afresh():
    def action(changed, on_change=None):
        return decide(changed, on_change, succeeded=True, wants_new_result=False, is_study=True).action

    assert action(changes(planned(), planned(trials=30))) == "resume"
    assert action(changes(planned(), planned(minimize="error")), "resume") == "fresh"
    assert (action(["code"]), action(["code"], "resume")) == ("fresh", "resume")
