"""What a run reads and writes, by the names that OpenLineage's listener for Spark gives, so that the graphs join."""

import re
from typing import Any, NamedTuple

from airflow_tony._core.client.client import Client


class LineageDataset(NamedTuple):
    namespace: str
    name: str
    table: tuple[str, str] | None = None  # its catalog, and its name there
    snapshot: str | None = None

    @classmethod
    def at(cls, client: Client, uri: str) -> "LineageDataset":
        location = client.file_systems.locate(uri)
        if not location.store.can_rename:  # a bucket's objects are named by their keys, and s3a is s3
            return cls(re.sub("^s3[an]:", "s3:", location.store.prefix), location.path.removeprefix("/") or "/")
        in_full = client.file_systems.in_full(uri)
        return cls("file" if location.is_local else in_full.removesuffix(location.path), location.path)

    @classmethod
    def of_table(cls, client: Client, table: dict[str, Any]) -> "LineageDataset":
        """From one of `tables_read`. A table that was given by its path has no other name."""
        files = cls.at(client, table["location"])
        catalog = re.sub("^thrift:", "hive:", table["catalog"] or files.namespace)
        name = None if "/" in table["table"] else (catalog, table["table"])
        return files._replace(table=name, snapshot=table["snapshot"])

    def for_openlineage(self) -> Any:
        from openlineage.client.event_v2 import Dataset
        from openlineage.client.facet_v2 import dataset_version_dataset, symlinks_dataset

        facets: dict[str, Any] = {}
        if self.table:
            facets["symlinks"] = symlinks_dataset.SymlinksDatasetFacet(
                [symlinks_dataset.Identifier(*self.table, "TABLE")]
            )
        if self.snapshot:
            facets["version"] = dataset_version_dataset.DatasetVersionDatasetFacet(self.snapshot)
        return Dataset(self.namespace, self.name, facets=facets)


def tables_read(plan: Any) -> dict[str, dict[str, Any]]:
    """By the name of each input that is a table."""
    return {
        variable.removeprefix("TONY_INPUT_").lower(): {
            "table": table.name,
            "snapshot": table.snapshot,
            "where": each.where,
            "location": each.uri,
            "catalog": table.catalog,
        }
        for variable, each in plan.inputs.items()
        if (table := each.table)
    }


def inputs_of(client: Client, plan: Any) -> list[LineageDataset]:
    read = (each for each in plan.inputs.values() if each.mode != "feed" and not each.table)
    uris = [*(uri for each in read for uri in each.paths or [each.uri]), *([plan.origin.uri] if plan.origin else [])]
    tables = (LineageDataset.of_table(client, each) for each in tables_read(plan).values())
    return list(dict.fromkeys([*tables, *(LineageDataset.at(client, uri) for uri in uris)]))
