"""Where a job's credentials for S3 and GCS come from: its own fields, else a connection, else the machine."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from airflow_tony._backends.settings import Settings, described
from airflow_tony._backends.storage.buckets.providers import Provider, providers_of
from airflow_tony._core.client.secrets import Sources, look_up
from airflow_tony._errors import InputError


@dataclass(frozen=True)
class BucketLogins:
    settings: Settings
    sources: Sources  # the one that is named after a connection's setting gives that connection's variables, as JSON
    env: Mapping[str, str] = field(default_factory=dict)  # these two are the job's
    secrets: Mapping[str, str] = field(default_factory=dict)

    def here(self, provider: Provider) -> dict[str, str]:
        return provider.merged(os.environ, self._given(provider))

    def for_containers(self, uris: list[str]) -> dict[str, str]:
        """Keys that only this machine's environment holds are not the job's, so they stay here."""
        found: dict[str, str] = {}
        for provider in providers_of(uris):
            own = {name: os.environ[name] for name in provider.settings if name in os.environ}
            found |= provider.merged(own, self._given(provider))
        return found

    def warnings(self, uris: list[str]) -> Iterator[str]:
        for provider in providers_of(uris):
            names = [name for name in provider.secrets if os.environ.get(name)]
            if names and not self._given(provider).keys() & provider.secrets:
                yield (
                    f"Warning: {provider.title} was checked with this machine's {names[0]}, but the nodes will use "
                    f"their own role. To send them this login, add `secrets: [{', '.join(names)}]` to the job."
                )

    def _given(self, provider: Provider) -> dict[str, str]:
        secrets = look_up(
            {name: each for name, each in self.secrets.items() if name in provider.variables}, self.sources
        )
        return provider.merged(self._from_connection(provider), {**self.env, **secrets})

    def _from_connection(self, provider: Provider) -> dict[str, str]:
        if not (conn_id := getattr(self.settings, provider.connection)):
            return {}
        if provider.connection not in self.sources:
            raise InputError(f"{described(provider.connection)}: only an Airflow task can read a connection.")
        return dict(json.loads(self.sources[provider.connection](conn_id)))
