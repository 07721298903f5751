"""The table of file systems, by the scheme of their URIs."""

import copy
import os
from collections.abc import Callable, Mapping
from functools import partial

from airflow_tony._backends import plugins
from airflow_tony._backends.hadoop.http import Identity
from airflow_tony._backends.storage.bucket import BucketStore
from airflow_tony._backends.storage.buckets.providers import PROVIDERS, Provider
from airflow_tony._backends.storage.hdfs import Hdfs, HdfsAccess, NameService
from airflow_tony._backends.storage.local import LocalStore
from airflow_tony._backends.storage.location import Location, Uri
from airflow_tony._backends.storage.plugin import PluginStore
from airflow_tony._errors import InputError


class FileSystems:
    """To add one, subclass Store in a file of its own, and give it a line in `_locators`."""

    def __init__(self, access: HdfsAccess | None, identify: Callable[[NameService], Identity] | None = None) -> None:
        self.variables = dict(os.environ)  # a plug-in finds its settings and credentials here
        self._plugins: dict[tuple[str, str], PluginStore] = {}
        self._buckets: dict[tuple[str, str], BucketStore] = {}
        self._bucket_variables: Callable[[Provider], Mapping[str, str]] = lambda provider: provider.merged(os.environ)
        hdfs = Hdfs(access, identify)
        self._locators: dict[str, Callable[[Uri], Location]] = {
            "file": LocalStore.locate,
            "hdfs": hdfs.locate,
            "viewfs": hdfs.locate,
        }

    def locate(self, uri: str) -> Location:
        parsed = Uri.parse(uri)
        if parsed.scheme in PROVIDERS:
            return self._locate_in_bucket(parsed)
        return self._locators.get(parsed.scheme, self._locate_in_plugin)(parsed)

    def with_bucket_variables(self, variables: Callable[[Provider], Mapping[str, str]]) -> "FileSystems":
        """The same, with other credentials for S3 and GCS."""
        other = copy.copy(self)
        other._buckets, other._bucket_variables = {}, variables
        return other

    def in_full(self, uri: str) -> str:
        """As Java and other readers need it: with its authority."""
        location = self.locate(uri)
        return uri if location.is_local else f"{location.store.scheme}://{location.store.authority}{location.path}"

    def _locate_in_bucket(self, uri: Uri) -> Location:
        if (key := (uri.scheme, uri.authority)) not in self._buckets:
            if uri.scheme in plugins.registered(plugins.FILE_SYSTEMS):
                return self._locate_in_plugin(uri)
            self._buckets[key] = BucketStore(*key, partial(self._bucket_variables, PROVIDERS[uri.scheme]))
        return Location(self._buckets[key], uri.path)

    def _locate_in_plugin(self, uri: Uri) -> Location:
        if (key := (uri.scheme, uri.authority)) not in self._plugins:
            if uri.scheme not in (added := plugins.registered(plugins.FILE_SYSTEMS)):
                known = ", ".join(f"{scheme}://" for scheme in (*self._locators, *PROVIDERS, *added))
                raise InputError(
                    f"{uri.text} is on an unknown file system. Use a local path or one of {known}, "
                    f"or install a plug-in for {uri.scheme}://."
                )
            self._plugins[key] = PluginStore(*key, self.variables)
        return Location(self._plugins[key], uri.path)
