import argparse
import shutil
import sys
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

from airflow_tony import Client, TonyError
from airflow_tony._backends.hadoop.configuration import HadoopConfiguration
from airflow_tony._backends.hadoop.http import Identity
from airflow_tony._backends.hadoop.resource_manager import ResourceManager
from airflow_tony.cli.sandbox.sandbox import Sandbox
from demo.airflow_server import AirflowServer
from demo.dag_run import DAG, DagRun
from demo.elastic import run_elastic
from demo.picture import save_training_tab
from demo.serve import serve_until_interrupted
from demo.services import Progress, running_services
from demo.table import FeatureTable

KILL_AFTER_STEP = 500
LEAST_AUC = 0.68


def run_and_kill_once(sandbox: Sandbox, airflow: AirflowServer, progress: Progress) -> DagRun:
    client = Client("yarn", hadoop_conf_dir=sandbox.layout.conf)
    configuration = HadoopConfiguration(sandbox.layout.conf)
    dag_run, killed = DagRun(airflow, progress), None
    for status in (client.status(run) for run in dag_run.follow() if not killed):
        if status.application_id and status.state == "running" and (status.checkpoint_step or 0) >= KILL_AFTER_STEP:
            table = FeatureTable(configuration.default_file_system)
            progress.report(f"Overwrote the table with wrong labels, as version {table.invert_training_labels()}")
            progress.report(f"Killing {status.application_id} through YARN, in mid-training")
            ResourceManager(configuration.resource_manager(), Identity("demo")).kill(status.application_id)
            killed = status

    result = dag_run.result("train")
    if not killed or not result["resumed_from_step"]:
        raise TonyError("The training was not killed and resumed.")
    table.restore()
    print(f"\n{killed.application_id} was killed in mid-training, and its table was overwritten.")
    print(f"Airflow's retry resumed from step {result['resumed_from_step']:,}, and went on to {result['step']:,}.")
    print(f"AUC on held-out days: {result['metrics']['val_auc']:.4f}")
    print(f"Model: {result['published']}")
    scored = dag_run.result("score")
    print(f"Scores of {scored['metrics']['rows']:,.0f} flights: {scored['output']}\n")
    if result["metrics"]["val_auc"] < LEAST_AUC:
        raise TonyError(f"The AUC is below {LEAST_AUC}.")
    return dag_run


def compare_with_an_undisturbed_run(sandbox: Sandbox, dag_run: DagRun, progress: Progress) -> None:
    """On the restored table."""
    disturbed = dag_run.result("train")
    progress.report("Training again with no kill, to compare the weights")
    undisturbed = dag_run.train_again()
    client = Client("yarn", hadoop_conf_dir=sandbox.layout.conf)
    if _weights(client, disturbed["output"]) != _weights(client, undisturbed["output"]):
        raise TonyError(f"The weights in {disturbed['output']} and {undisturbed['output']} differ.")
    print("The retry ended with the same weights as an undisturbed run, bit for bit.\n")


def _weights(client: Client, output: str) -> dict[str, bytes]:
    import h5py

    archive = ZipFile(BytesIO(client.file_systems.locate(f"{output}/model.keras").read()))
    with h5py.File(BytesIO(archive.read("model.weights.h5"))) as file:
        names: list[str] = []
        file.visit(names.append)
        return {name: file[name][()].tobytes() for name in names if isinstance(file[name], h5py.Dataset)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m demo")
    parser.add_argument("--picture", type=Path, help="save the run's Training tab as this PNG file; needs Chromium")
    parser.add_argument("--serve", action="store_true", help="keep Airflow's UI up afterwards, until Ctrl-C")
    parser.add_argument("--quick", action="store_true", help="do not train again to compare the weights")
    parser.add_argument("--elastic", action="store_true", help="change the number of workers instead of killing")
    arguments = parser.parse_args()
    picture = arguments.picture
    if picture and not shutil.which("chromium"):
        parser.error("--picture needs the program chromium.")
    progress = Progress()
    with running_services(progress) as (sandbox, airflow):
        dag_run = (run_elastic if arguments.elastic else run_and_kill_once)(sandbox, airflow, progress)
        if picture:
            save_training_tab(airflow, f"dags/{DAG}/runs/{dag_run.id}/tasks/train", picture)
            progress.report(f"The Training tab's picture is {picture}")
        if not (arguments.quick or arguments.elastic):
            compare_with_an_undisturbed_run(sandbox, dag_run, progress)
        if arguments.serve:
            serve_until_interrupted(sandbox, airflow)
    home = sandbox.layout.folder.parent
    progress.report(f"Done. The model stays on the sandbox's HDFS: TONY_HOME={home} .venv/bin/tony sandbox up")


if __name__ == "__main__":
    try:
        main()
    except (TonyError, TimeoutError, RuntimeError) as error:
        sys.exit(f"The demo failed: {error}")
    except KeyboardInterrupt:
        sys.exit("The demo was interrupted.")
