"""What Airflow's provider manager reads. Imports nothing of Airflow."""

from typing import Any, NamedTuple

from airflow_tony import __version__


class FormField(NamedTuple):
    section: str
    label: str
    help: str


# In the form's order. It shows the login first, and with the first two of these that is all that most clusters need.
CONNECTION_EXTRAS = {
    "resource_manager_url": FormField(
        "Cluster", "ResourceManager URL", "YARN's web address, as in http://host:8088. Add standbys after commas."
    ),
    "webhdfs_url": FormField(
        "Cluster", "WebHDFS URL", "The NameNode's web address, as in http://host:9870. Add standbys after commas."
    ),
    "root": FormField(
        "Cluster", "Folder for runs", "A folder that the user may write to. By default .tony in the user's HDFS home."
    ),
    "catalog_url": FormField(
        "Tables",
        "Catalog",
        "A Hive metastore, as in thrift://host:9083, an Iceberg REST catalog or a warehouse folder.",
    ),
    "catalog_credential": FormField(
        "Tables", "REST catalog's credential", "Where its token or its OAuth2 id:secret is, as in connection:polaris."
    ),
    "metastore_principal": FormField(
        "Tables", "Metastore's principal", "By default hive/_HOST on a cluster with Kerberos. none turns Kerberos off."
    ),
    "principal": FormField("Kerberos", "Principal", "Whom to log in as with the keytab, as in etl@EXAMPLE.COM."),
    "keytab": FormField("Kerberos", "Keytab", "Its path on the workers, the triggerer and the API server."),
    "ticket_cache": FormField("Kerberos", "Ticket cache", "Used if there is no keytab. By default the process's own."),
    "proxy_user": FormField("Kerberos", "User to act as", "A user to impersonate. The cluster must allow that."),
    "aws_conn_id": FormField("Buckets", "Connection for S3", "An Amazon connection. By default the machine's role."),
    "gcp_conn_id": FormField("Buckets", "Connection for GCS", "A Google connection. By default the machine's role."),
    "ca_file": FormField(
        "Advanced", "Certificates to trust", "The path of a PEM or JKS file, if the system does not trust the URLs."
    ),
    "httpfs_url": FormField("Advanced", "HttpFS URL", "A gateway for Airflow to use if it cannot reach the DataNodes."),
    "viewers": FormField(
        "Advanced", "Viewers", "Other users who may open TensorBoard and YARN's logs, separated by commas."
    ),
    "port_range": FormField(
        "Advanced", "Ports on the nodes", "The ports that a firewall leaves open, as in 30000-30099. By default any."
    ),
    "hadoop_conf_dir": FormField(
        "Advanced", "Hadoop configuration folder", "The folder with core-site.xml. It can take the place of the URLs."
    ),
    "classpath": FormField(
        "Advanced", "Hadoop class path", "Hadoop's jars. Only a cluster that refuses submits over REST needs them."
    ),
    "runtime_python": FormField(
        "Advanced", "Nodes' Python", "The path of a Python on the nodes, to use instead of a copy of the worker's."
    ),
    "cluster": FormField(
        "Advanced", "Kind of cluster", "yarn, or local to train on the worker itself. By default yarn, given a URL."
    ),
}

CONNECTION_FORM = {
    "hidden-fields": ["host", "port", "schema", "password"],
    "relabeling": {"login": "Hadoop user"},
    "placeholders": {"login": "Whom jobs run as. Leave it empty with Kerberos."},
}

JOB_DEFAULTS = ("queue", "environment", "python", "restarts", "stall_timeout")

CONFIG = {
    **{name: f"{field.label}, if the connection sets none. {field.help}" for name, field in CONNECTION_EXTRAS.items()},
    "user": "Hadoop user, if the connection has no login.",
    **{name: f"A job's ``{name}``, if its operator sets none." for name in JOB_DEFAULTS},
    "poll_interval": "How often the triggerer polls a deferred operator's run. By default ``10s``.",
    "lease": "How long a run goes on once its task is no longer heard from, plus the retry delay. By default ``1h``.",
    "installation": "Tells this Airflow's runs from another's. By default the Variable ``tony_installation``.",
}


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-tony",
        "name": "TonY",
        "description": "Train distributed TensorFlow on Hadoop YARN, and resume on retry.",
        "versions": [__version__],
        **{
            part: [{"integration-name": "TonY", "python-modules": [f"airflow_tony.{part}"]}]
            for part in ("hooks", "operators", "sensors", "triggers")
        },
        "task-decorators": [{"name": "tony", "class-name": "airflow_tony.decorators.tony_task"}],
        "extra-links": [f"airflow_tony._airflow.links.{name}Link" for name in ("Yarn", "TensorBoard", "Logs")],
        "connection-types": [
            {
                "connection-type": "tony",
                "hook-name": "TonY",
                "hook-class-name": "airflow_tony.hooks.TonyHook",
                "ui-field-behaviour": CONNECTION_FORM,
                "conn-fields": {
                    name: {
                        "label": label,
                        "description": text,
                        "schema": {"type": ["string", "null"], "section": section},
                    }
                    for name, (section, label, text) in CONNECTION_EXTRAS.items()
                },
            }
        ],
        "config": {
            "tony": {
                "description": "Defaults for airflow-tony's connections and jobs.",
                "options": {
                    name: {
                        "description": text,
                        "version_added": None,
                        "type": "string",
                        "example": None,
                        "default": "",
                    }
                    for name, text in CONFIG.items()
                },
            }
        },
    }
