"""The connections of Airflow's Amazon and Google providers, as the variables that set up S3 and GCS."""

import json
from pathlib import Path
from typing import Any

from airflow_tony._airflow.lookups import find_connection
from airflow_tony._airflow.version_compat import mask_secret
from airflow_tony._errors import InputError, NotYetError

# Passing over one of these would log in as someone else.
_NOT_READ = {
    "aws_conn_id": ("role_arn", "profile_name"),
    "gcp_conn_id": ("key_secret_name", "credential_config_file", "impersonation_chain"),
}


def _from_aws(conn_id: str) -> str:
    connection, extras = _read("aws_conn_id", conn_id)
    login = {
        "AWS_ACCESS_KEY_ID": connection.login or extras.get("aws_access_key_id"),
        "AWS_SECRET_ACCESS_KEY": connection.password or extras.get("aws_secret_access_key"),
        "AWS_SESSION_TOKEN": extras.get("aws_session_token"),
    }
    return _as_json(
        login,
        AWS_REGION=extras.get("region_name"),
        AWS_ENDPOINT_URL=extras.get("service_config", {}).get("s3", {}).get("endpoint_url", extras.get("endpoint_url")),
        AWS_SKIP_SIGNATURE=extras.get("config_kwargs", {}).get("signature_version") == "unsigned" and "true",
    )


def _from_google(conn_id: str) -> str:
    _, extras = _read("gcp_conn_id", conn_id)
    key = extras.get("keyfile_dict")
    if not key and (path := extras.get("key_path")):
        try:
            key = Path(path).read_text()
        except OSError as error:
            raise NotYetError(f"The connection {conn_id}: cannot read {path}: {error.strerror}.") from None
    return _as_json(
        {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key) if isinstance(key, dict) else key},
        GOOGLE_SKIP_SIGNATURE=extras.get("is_anonymous") and "true",
    )


def _read(setting: str, conn_id: str) -> tuple[Any, dict[str, Any]]:
    if not (connection := find_connection(conn_id)):
        raise NotYetError(f"{setting}: there is no Airflow connection named {conn_id}.")
    try:  # not `extra_dejson`, which takes broken JSON for no extras
        found = json.loads(connection.extra or "{}").items()
    except (ValueError, AttributeError):
        raise InputError(f"The extras of the connection {conn_id} are not a JSON object.") from None
    extras = {name.removeprefix("extra__google_cloud_platform__"): value for name, value in found if value}
    for name in extras.keys() & _NOT_READ[setting]:
        raise InputError(
            f"{setting}: the connection {conn_id} sets {name}, which airflow-tony cannot use. "
            "Name a connection that holds a key, or one with no login for the machines' own role."
        )
    return connection, extras


def _as_json(login: dict[str, Any], **settings: object) -> str:
    for value in filter(None, login.values()):
        mask_secret(str(value))
    return json.dumps({name: str(value) for name, value in {**login, **settings}.items() if value})


BUCKET_SOURCES = {"aws_conn_id": _from_aws, "gcp_conn_id": _from_google}
