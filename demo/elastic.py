"""The demo's training loses a container and gains two, and is then compared with one of a fixed size."""

from airflow_tony import Client, TonyError
from airflow_tony.cli.sandbox.sandbox import Sandbox
from demo.airflow_server import AirflowServer
from demo.capacity import changing_capacity
from demo.dag_run import DagRun
from demo.services import Progress

_SIZES = [2, 1, 3]
_CONF = {"min_workers": 1, "max_workers": 3, "epochs": 48}  # long enough for growing to pay
_MASTER_MIB, _WORKER_MIB = 1024, 2048
_LARGEST_DIFFERENCE = 0.003  # each size rounds in its own way, and 9,000 steps magnify that


def run_elastic(sandbox: Sandbox, airflow: AirflowServer, progress: Progress) -> DagRun:
    client = Client("yarn", hadoop_conf_dir=sandbox.layout.conf)
    with changing_capacity(sandbox) as capacity:

        def leave_room_for(workers: int) -> int:
            progress.report(f"YARN now has room for {workers} worker{'s' * (workers > 1)}")
            capacity.limit(_MASTER_MIB + workers * _WORKER_MIB)
            return workers

        coming = list(_SIZES)
        room, dag_run = leave_room_for(coming.pop(0)), DagRun(airflow, progress, _CONF)
        for status in map(client.status, dag_run.follow()):
            size = status.sizes[-1] if status.sizes else None
            if coming and size and size.instances == room and (status.step or 0) > (size.step or 0):
                room = leave_room_for(coming.pop(0))
        elastic = dag_run.result("train")
        progress.report("Training again at one size, to compare the AUC")
        leave_room_for(_SIZES[0])
        fixed = dag_run.train_again()

    print()
    for result, sizes in ((elastic, _SIZES), (fixed, _SIZES[:1])):
        told = ", ".join(f"{each['instances']} from step {each['step']:,}" for each in result["sizes"])
        print(f"Workers: {told}. AUC after {result['step']:,} steps: {result['metrics']['val_auc']:.4f}")
        if [each["instances"] for each in result["sizes"]] != sizes:
            raise TonyError(f"The training should have had the sizes {sizes}.")
    if abs(elastic["metrics"]["val_auc"] - fixed["metrics"]["val_auc"]) > _LARGEST_DIFFERENCE:
        raise TonyError("The elastic training did not end with the AUC of the one of a fixed size.")
    print("The elastic training ended with the AUC of the one of a fixed size.\n")
    return dag_run
