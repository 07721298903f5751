"""The extra links of a task instance. Their URLs are XComs, which Airflow wipes as each try begins.

Where Airflow has the Training tab, the try sets them again at once, to pages that look the run up when they are opened.
Such a link works before the submit, and is never stale.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.version_compat import HAS_TAB, BaseOperatorLink, Instance

if TYPE_CHECKING:
    from airflow_tony._core.client.handle import RunHandle
    from airflow_tony._core.client.status import Observation


class _XComLink(BaseOperatorLink):
    @property
    def xcom_key(self) -> str:
        return f"_link_Tony{type(self).__name__}"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        instance = Instance.of(ti_key)
        return instance.get_xcom(self.xcom_key) or (self.lasting_url(instance) if HAS_TAB else "")

    def lasting_url(self, instance: Instance) -> str:
        raise NotImplementedError


class YarnLink(_XComLink):
    name = "YARN application"

    def lasting_url(self, instance: Instance) -> str:
        return instance.route("open/application")


class TensorBoardLink(_XComLink):
    name = "TensorBoard"

    def lasting_url(self, instance: Instance) -> str:
        return instance.route("open/tensorboard")


class LogsLink(_XComLink):
    name = "Job logs"

    def lasting_url(self, instance: Instance) -> str:
        return f"{instance.page()}/plugin/training#logs"


LINKS = (YarnLink(), TensorBoardLink(), LogsLink())


def publish_lasting_links(instance: Instance, say: Callable[[str], None]) -> None:
    for link in LINKS if HAS_TAB else ():
        _set(instance, link, link.lasting_url(instance), say)


class LinkPublisher:
    """Sets the links that lead straight to the run."""

    def __init__(self, instance: Instance, run: "RunHandle", say: Callable[[str], None]) -> None:
        self._instance = instance
        self._details = run.details
        self._say = say
        self._published: dict[str, str] = {}

    def publish(self, seen: "Observation") -> None:
        others = [] if HAS_TAB else [seen.status.tensorboard, self._details.logs_page(seen)]
        for link, found in zip(LINKS, [self._details.application_page(seen), *others], strict=False):
            url = found or ""
            if self._published.get(link.name, "") != url and _set(self._instance, link, url, self._say):
                self._published[link.name] = url


def _set(instance: Instance, link: _XComLink, url: str, say: Callable[[str], None]) -> bool:
    try:
        instance.set_xcom(link.xcom_key, url)
    except Exception as error:  # a link is not worth failing the task, and the next poll tries again
        say(f"Could not update one of the task's links: {error}")
        return False
    return True
