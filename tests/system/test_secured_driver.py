"""The secured clusters on which only skein's driver can get an application's tokens, and a token's renewal."""

import os
import socket
import subprocess
import time
from urllib.parse import urlsplit

import pytest

from airflow_tony.cli.sandbox import kdc
from airflow_tony.cli.sandbox.layout import Mode
from tests.support.rig import HOLDS_AT_STEP_5, Rig, eventually, require
from tests.support.secured_servers import free_port, httpfs, key_server, login
from tests.support.site_files import site_file

pytestmark = pytest.mark.full
RENEWAL_SECONDS = 75


@pytest.fixture(scope="module")
def secured(another_sandbox, tmp_path_factory):
    require("kinit")
    sandbox, port = another_sandbox(), free_port()
    settings = {
        "hadoop.security.key.provider.path": f"kms://http@127.0.0.1:{port}/kms",
        "dfs.namenode.delegation.token.renew-interval": RENEWAL_SECONDS * 1000,
    }
    sandbox.layout.overrides.write_text(site_file(settings))
    sandbox.up(mode=Mode(kerberos=True))
    with kdc.in_realm(sandbox.layout), key_server(sandbox.layout, tmp_path_factory.mktemp("keys"), port):
        yield sandbox


def trains_through_the_driver(rig, why):
    assert why in rig.client.check_connection()
    rig.open("go")
    assert rig.files(rig.succeed(rig.job(HOLDS_AT_STEP_5)).output) == {"model": "trained"}


def test_a_root_in_an_encryption_zone_works(secured, tmp_path):
    def hadoop(*arguments):
        layout, ticket = secured.layout, str(tmp_path / "ticket")
        subprocess.run(
            ["kinit", "-c", ticket, "-kt", layout.keytab(kdc.DAEMONS_USER), kdc.DAEMONS_PRINCIPAL], check=True
        )
        command = ["java", *layout.java_options, "-cp", layout.classpath, *arguments]
        subprocess.run(command, env={**os.environ, "KRB5CCNAME": ticket}, check=True)

    with Rig(tmp_path, secured, **login(secured, "alice"), root="hdfs:///user/alice/zone/tony") as alice:
        alice.backends.root.parent.make_folder()
        hadoop("org.apache.hadoop.crypto.key.KeyShell", "create", "key")
        hadoop(
            "org.apache.hadoop.hdfs.tools.CryptoAdmin", "-createZone", "-keyName", "key", "-path", "/user/alice/zone"
        )
        trains_through_the_driver(alice, "is in an encryption zone")


def test_a_client_that_reaches_only_httpfs_works(secured, tmp_path, monkeypatch):
    def behind_a_firewall(address, *arguments, connect=socket.create_connection, **options):
        if address[1] not in open_ports:
            raise ConnectionRefusedError
        return connect(address, *arguments, **options)

    with httpfs(secured.layout, tmp_path / "gateway") as url:
        open_ports = {urlsplit(each).port for each in (url, secured.urls()["YARN"])}
        monkeypatch.setattr(socket, "create_connection", behind_a_firewall)
        with Rig(tmp_path, secured, **login(secured, "alice"), httpfs_url=url) as alice:
            trains_through_the_driver(alice, "Only a NameNode issues tokens")


def test_the_tokens_of_a_client_and_of_an_application_are_renewed(secured, tmp_path):
    with Rig(tmp_path, secured, **login(secured, "bob")) as bob:
        application = bob.submit(bob.job(HOLDS_AT_STEP_5)).application_id
        description, submitted_at = bob.backends.root.store.describe(), time.monotonic()
        eventually(lambda: time.monotonic() - submitted_at > RENEWAL_SECONDS + 5)
        bob.open("go")
        status = bob.wait()
        assert (status.application_id, status.restarts, bob.files(status.output)) == (
            application,
            0,
            {"model": "trained"},
        )
        assert bob.backends.root.store.describe() == description  # with the same token
