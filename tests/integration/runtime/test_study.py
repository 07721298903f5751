"""Studies with real containers, interpreters and files."""

import json

import pytest

from tests.support.small_tensorflow import with_small_tensorflow

pytestmark = pytest.mark.slow

# Takes a flag, a positional argument and a variable, as other people's scripts do.
QUADRATIC = """
import argparse
import tensorflow
from airflow_tony import training
parser = argparse.ArgumentParser()
parser.add_argument("kind")
parser.add_argument("--x", type=float, required=True)
given, number = parser.parse_args(), int(os.environ["TONY_TRIAL"])
found = {"x": given.x, "kind": given.kind, "depth": int(os.environ["DEPTH"])}
facts = dict(found=found, executor=os.getppid(), is_warm=tensorflow.imported_by != os.getpid(), step=load())
tell(f"trial-{number}-{time.time_ns()}", facts)
print("output of trial", number)
training.report(step=1, loss=9)
save(1)
training.commit()
tell(f"saved-{number}")
if number == int(os.environ["HOLDS"]):
    wait_for(os.environ["UNTIL"])
training.report(step=2, loss=(given.x - 0.5) ** 2)
(OUTPUT / "model").write_text(json.dumps(found))
"""
PARAMETERS = {"x": {"low": 0.0, "high": 1.0}, "kind": ["a b", "it's"], "depth": {"low": 1, "high": 9}}


def quadratic(rig, trials, parallel, holds, until, **fields):
    study = {"parameters": PARAMETERS, "minimize": "loss", "trials": trials, "parallel": parallel}
    env = {**with_small_tensorflow(rig), "DEPTH": "{depth}", "HOLDS": holds, "UNTIL": until}
    return rig.job(QUADRATIC, command="python train.py {kind}", env=env, study=study, **fields)


def starts_of(rig, number):
    return [json.loads(file.read_text()) for file in sorted(rig.gate.glob(f"trial-{number}-*"))]


def assert_publishes_the_best(rig, status, trials):
    best = min(trials, key=lambda trial: (trial.parameters["x"] - 0.5) ** 2)
    assert (status.study.best, status.study.parameters, status.metrics) == (best.number, best.parameters, best.metrics)
    assert json.loads(rig.files(status.published)["model"]) == best.parameters
    assert status.output == best.output
    return best


@pytest.mark.sandbox
def test_trials_get_their_parameters_in_reused_containers_and_interpreters_and_the_best_is_published(yarn):
    job = quadratic(yarn, trials=4, parallel=2, holds=1, until="saved-2", publish_to=f"hdfs:///models/{yarn.run}")
    status = yarn.succeed(job)
    trials = yarn.client.run(yarn.run).trials()
    starts = [each for trial in trials for each in starts_of(yarn, trial.number)]
    assert [start["found"] for start in starts] == [trial.parameters for trial in trials]
    assert len({start["executor"] for start in starts}) == sum(not start["is_warm"] for start in starts) == 2
    assert {start["step"] for start in starts} == {0}
    best = assert_publishes_the_best(yarn, status, trials)
    assert [trial for trial in trials if yarn.locate(f"{trial.folder}/checkpoints").stat()] == [best]
    assert yarn.locate(status.checkpoint).stat()
    assert yarn.log("trial-4") == ["output of trial 4"]


def test_a_retry_repeats_no_finished_trial_and_resumes_the_one_that_was_running(local):
    job = quadratic(
        local, 4, 1, holds=3, until="go", publish_to=str(local.folder / "models"), thresholds={"loss": "< 0"}
    )
    run = local.submit(job)
    local.until(
        lambda status: (
            status.study
            and status.study.succeeded == 2
            and any(local.folder.glob("**/trials/3-*/epochs/*/checkpoints/*.json"))
        )
    )
    before = run.trials()
    local.backends.cluster().kill(run.status().application_id)
    run.wait()
    assert [trial.state for trial in run.trials()] == ["succeeded", "succeeded", "stopped"]

    local.open("go")
    refused = local.finish(job)
    assert (refused.failure.kind, refused.published, refused.study.succeeded) == ("threshold", None, 4)
    status = local.succeed(job.model_copy(update={"thresholds": {"loss": "< 1"}}))
    trials = run.trials()
    assert [[start["step"] for start in starts_of(local, n)] for n in (1, 2, 3, 4)] == [[0], [0], [0, 1], [0]]
    assert trials[:2] == before[:2] and trials[2].parameters == before[2].parameters
    assert_publishes_the_best(local, status, trials)


def test_a_trial_of_two_workers_is_pruned_and_one_that_crashes_restarts(local):
    script = """
    from airflow_tony import training
    number = int(os.environ["TONY_TRIAL"])
    tell(f"{number}-{TASK}", [sys.argv[1:], len(json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"])])
    assert (number, ATTEMPT, TASK) != (2, 0, "worker:1")
    for epoch in range(3):
        training.report(accuracy=0.1 if number == 4 else number + epoch)
        if number == 4 and epoch == 1:
            wait_for("never")
    """
    study = {"parameters": {"x": [1, 2, 3, 4]}, "maximize": "accuracy", "parallel": 1}
    status = local.succeed(local.job(script, workers=2, restarts=1, study=study))
    trials = local.client.run(local.run).trials()
    assert [(trial.state, trial.restarts) for trial in trials] == [
        ("succeeded", 0),
        ("succeeded", 1),
        ("succeeded", 0),
        ("pruned", 0),
    ]
    assert local.told("3-worker:0") == local.told("3-worker:1") == [[f"--x={trials[2].parameters['x']}"], 2]
    assert (status.study.best, status.metrics, status.restarts) == (3, {"accuracy": 5}, 1)
