"""What a caller can do with a run, through its handle and through the client's short forms."""

import pytest

from airflow_tony import Client, InputError, RunHandle, TonyError
from airflow_tony._core.client.status import Status
from tests.support.rig import HOLDS_AT_STEP_5


def test_a_handle_follows_stops_and_resumes_a_run_from_any_client(local):
    job = local.job(HOLDS_AT_STEP_5)
    submitted = local.submit(job)
    run = Client(**local.settings).run(submitted.run)
    assert isinstance(submitted, RunHandle) and isinstance(run, RunHandle)
    output, events = run.logs("worker:0", follow=True), run.events(follow=True)
    assert (next(output).text, next(events).source) == ("from step 0", "tony")
    local.until_step_5_is_committed()
    assert (run.status().state, run.status().checkpoint_step) == ("running", 5)

    stopped = run.stop(reason="enough")
    assert (stopped.state, stopped.failure.message) == ("killed", "enough")
    assert list(output) == [] and "Stopping: enough" in [line.text for line in events]
    with pytest.raises(TonyError, match=f"Run {local.run} was killed: enough"):
        run.result()

    local.open("go")
    local.submit(job)
    lines, statuses = [], []
    ended = run.wait(on_line=lines.append, on_status=statuses.append)
    assert (ended.state, ended.tries) == ("succeeded", 2) and not local.live_applications()
    assert ended == statuses[-1] == run.result() == submitted.status() == local.client.wait(local.run)
    assert [line.text for line in lines if line.source == "worker:0"] == ["from step 5"]
    assert [line.text for line in run.logs("worker")] == ["from step 0", "from step 5"]
    assert list(run.events()) == [line for line in run.logs() if line.source == "tony"]

    # What `submit` returned still reads as the status of that moment.
    assert (submitted.tries, submitted.application_id) == (1, stopped.application_id)
    assert submitted.to_dict() == submitted.submitted.to_dict()
    with pytest.raises(InputError, match="Did you mean worker"):
        run.logs("workr")
    with pytest.raises(InputError, match="tail_bytes: must be at least 0"):
        run.logs(tail_bytes=-1)


def test_a_handle_reads_nothing_until_it_is_used(local):
    run = local.client.run("nothing")
    assert run.run == "nothing" and not (local.folder / "root").exists()
    for call in (run.status, run.wait, run.result, run.logs, run.events, run.stop, run.finish):
        with pytest.raises(InputError, match="There is no run named nothing"):
            call()
    with pytest.raises(AttributeError, match=r"call status\(\)"):
        _ = run.state
    with pytest.raises(InputError, match="is not a valid run name"):
        local.client.run("../escape")


def test_no_method_of_a_handle_hides_an_attribute_of_the_status_that_submit_used_to_return():
    assert not {name for name in (*Status.__annotations__, *dir(Status)) if name[0] != "_"} & set(dir(RunHandle))
