from typing import TYPE_CHECKING, Any

from airflow_tony._airflow.config import option
from airflow_tony._airflow.connection import DEFAULT_CONN_ID, new_client, read_settings
from airflow_tony._airflow.provider import CONNECTION_EXTRAS, CONNECTION_FORM
from airflow_tony._airflow.version_compat import BaseHook

if TYPE_CHECKING:
    from airflow_tony._core.client.client import Client


class TonyHook(BaseHook):
    """Gives a `Client` for a connection of type `tony`.

    Without a connection named `tony_default`, that name stands for `[tony]` and the worker's own HADOOP_CONF_DIR.
    """

    conn_name_attr = "tony_conn_id"
    default_conn_name = DEFAULT_CONN_ID
    conn_type = "tony"
    hook_name = "TonY"

    def __init__(self, tony_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.tony_conn_id = tony_conn_id

    @classmethod
    def get_ui_field_behaviour(cls) -> dict[str, Any]:
        return {key.replace("-", "_"): value for key, value in CONNECTION_FORM.items()}

    @classmethod
    def get_connection_form_widgets(cls) -> dict[str, Any]:
        """For Airflow before 3.2. Later ones read the provider's own list, and may lack these packages."""
        from flask_appbuilder.fieldwidgets import BS3TextFieldWidget
        from wtforms import StringField

        return {
            name: StringField(field.label, description=field.help, widget=BS3TextFieldWidget())
            for name, field in CONNECTION_EXTRAS.items()
        }

    def get_conn(self) -> "Client":
        return new_client(read_settings(self.tony_conn_id), lambda text: self.log.info("%s", text))

    def send_to_mlflow(self, mlflow_conn_id: str) -> None:
        """Send the runs that have ended and that this MLflow server still lacks. Raises if any is left."""
        from airflow_tony._airflow.mlflow import send_all_ended

        send_all_ended(self.get_conn(), mlflow_conn_id)

    def test_connection(self) -> tuple[bool, str]:
        try:
            return True, self.get_conn().check_connection(option("queue"))
        except Exception as error:
            return False, str(error)
