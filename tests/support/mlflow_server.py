"""A real MLflow server on loopback, which a test can stop and start again."""

import os
import subprocess
import sys
from contextlib import suppress

import requests

from tests.support.rig import closed_url, eventually


class MlflowServer:
    def __init__(self, folder):
        self.url, self._folder, self._process = closed_url(), folder, None
        self._session = requests.Session()
        self._session.trust_env = False

    def start(self):
        """The application that `mlflow server` runs, with the variables that it sets, but in one process."""
        variables = {
            **os.environ,
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{self._folder}/mlflow.db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
            "_MLFLOW_SERVER_ARTIFACT_DESTINATION": f"{self._folder}/artifacts",
            "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        }
        command = [sys.executable, "-m", "flask", "--app=mlflow.server:app", "run", f"--port={self.url.split(':')[2]}"]
        with (log := self._folder / "mlflow.log").open("ab") as output:
            self._process = subprocess.Popen(command, cwd=self._folder, env=variables, stdout=output, stderr=output)

        def answers():
            assert self._process.poll() is None, log.read_text()
            with suppress(requests.ConnectionError):
                return self._session.get(f"{self.url}/health", timeout=60).ok

        eventually(answers)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def get(self, path, **query):
        response = self._session.get(f"{self.url}/api/2.0/{path}", params=query, timeout=60)
        response.raise_for_status()
        return response.json() if path.startswith("mlflow/") else response.text

    def runs(self, experiment):
        """The oldest first, each with its parameters, tags and last metrics as dictionaries."""
        found = self.get("mlflow/experiments/get-by-name", experiment_name=experiment)["experiment"]
        query = {"experiment_ids": [found["experiment_id"]], "order_by": ["start_time"]}
        runs = self._session.post(f"{self.url}/api/2.0/mlflow/runs/search", json=query, timeout=60).json()
        return [
            {
                **run["info"],
                **{
                    kind: {each["key"]: each["value"] for each in run["data"].get(kind, [])}
                    for kind in ("params", "tags", "metrics")
                },
            }
            for run in runs.get("runs", [])
        ]

    def curve(self, run, metric):
        points = self.get("mlflow/metrics/get-history", run_id=run["run_id"], metric_key=metric, max_results=1000)
        return sorted((each["step"], each["value"]) for each in points["metrics"])

    def versions(self, name):
        found = self.get("mlflow/model-versions/search", filter=f"name='{name}'").get("model_versions", [])
        return sorted(found, key=lambda each: int(each["version"]))

    def file(self, version, name):
        return self.get(f"mlflow-artifacts/artifacts/{version['source'].partition(':/')[2]}/{name}")
