"""Changes the DAG's table behind the training's back, as another team's job might."""

from typing import Any

LOCATION = "/tmp/flight_delays/warehouse/ml/flight_features"


class FeatureTable:
    def __init__(self, file_system: str) -> None:
        from deltalake import DeltaTable

        self._table: Any = DeltaTable(file_system + LOCATION)
        self.first_version: int = self._table.version()

    def invert_training_labels(self) -> int:
        """A model that learned from these rows would be worse than chance. Returns the new version."""
        self._table.update({"late": "1 - late"}, predicate="held_out = false")
        return int(self._table.version())

    def restore(self) -> None:
        self._table.restore(self.first_version)
