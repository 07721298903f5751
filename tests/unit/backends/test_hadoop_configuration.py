import pytest

from airflow_tony import Client, InputError, Job
from airflow_tony._backends.hadoop.configuration import HadoopConfiguration
from airflow_tony._backends.hadoop.http import Endpoint
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.hdfs import HdfsAccess, NameService
from tests.support.rig import write_files
from tests.support.site_files import site_file

HIGHLY_AVAILABLE = {
    "dfs.nameservices": "main, old",
    "dfs.ha.namenodes.main": "a,b",
    "dfs.namenode.rpc-address.main.a": "nn-a:8020",
    "dfs.namenode.rpc-address.main.b": "nn-b:8020",
    "dfs.namenode.https-address.main.a": "0.0.0.0:50470",
    "dfs.namenode.rpc-address.old": "nn-old:9000",
    "yarn.resourcemanager.ha.enabled": "true",
    "yarn.resourcemanager.ha.rm-ids": "rm1,rm2",
    "yarn.resourcemanager.hostname.rm1": "rm-a",
    "yarn.resourcemanager.webapp.https.address.rm2": "rm-b:1234",
}


def configured(folder, values, more=""):
    return HadoopConfiguration(write_files(folder, {"core-site.xml": site_file(values, more)}))


def test_addresses_come_from_the_site_files_with_hadoops_defaults(tmp_path):
    files = {
        "core-site.xml": site_file({"fs.defaultFS": "hdfs://${master}:8020", "master": " nn\n"}),
        "hdfs-site.xml": site_file({"dfs.namenode.http-address": "0.0.0.0:50070"}),
        "yarn-site.xml": site_file({"yarn.resourcemanager.hostname": "rm"}),
    }
    configuration = HadoopConfiguration(write_files(tmp_path, files))
    assert (configuration.webhdfs().url, configuration.resource_manager().url) == ("http://nn:50070", "http://rm:8088")


def test_name_services_and_resource_managers_are_found_by_their_ids(tmp_path):
    https = dict.fromkeys(("dfs.http.policy", "yarn.http.policy"), "HTTPS_ONLY")
    configuration = configured(tmp_path, {"fs.defaultFS": "hdfs://main/", **HIGHLY_AVAILABLE, **https})
    assert configuration.webhdfs().urls == ("https://nn-a:50470", "https://nn-b:9871")
    assert configuration.webhdfs("old").urls == ("https://nn-old:9871",)
    assert configuration.resource_manager().urls == ("https://rm-a:8090", "https://rm-b:1234")


def test_references_and_final_values_are_as_in_hadoop(tmp_path, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("WHICH", "b")
    values = {"a": "${env.EMPTY:-1}|${env.EMPTY-2}|${env.UNSET-3}|${env.UNSET}|${x.${env.WHICH}}", "x.b": "nested"}
    final = '<property name="kept" value="first" final="true"/>'
    write_files(tmp_path, {"yarn-site.xml": site_file({"kept": "second", "x.b": "later", "loop": "${loop}${loop}"})})
    configuration = configured(tmp_path, values, final)
    assert (configuration.get("a"), configuration.get("kept")) == ("1||3|${env.UNSET}|later", "first")
    with pytest.raises(InputError, match=r"loop in .* refers to itself"):
        configuration.get("loop")


def test_includes_are_read_in_place_however_they_were_saved(tmp_path):
    write_files(tmp_path, {"more/a.xml": site_file({"a": "é", "b": 2}).replace("><", ">\r\n<").encode("utf-16")})
    fallback = '<xi:include href="gone.xml"><xi:fallback><property name="b" value="3"/></xi:fallback></xi:include>'
    configuration = configured(tmp_path, {"a": "own"}, f'<xi:include href="more/a.xml"/>{fallback}')
    assert (configuration.get("a"), configuration.get("b")) == ("é", "3")
    for href, cause in (
        ("gone.xml", "No such file"),
        ("core-site.xml", "includes itself"),
        ("http://x/", "only files"),
    ):
        with pytest.raises(InputError, match=cause):
            configured(tmp_path, {}, f'<xi:include href="{href}"/>')


def test_an_entity_is_never_expanded_from_outside(tmp_path):
    doctype = f'<!DOCTYPE configuration [<!ENTITY e SYSTEM "{tmp_path}/private">]>'
    write_files(tmp_path, {"private": "x", "core-site.xml": doctype + site_file({"a": "HERE"}).replace("HERE", "&e;")})
    with pytest.raises(InputError, match=r"core-site\.xml: undefined entity.*line 1"):
        HadoopConfiguration(tmp_path)


def test_a_viewfs_path_is_found_by_its_longest_mount(tmp_path):
    links = {"link./user": "hdfs://main/home", "link./data": "hdfs://main/d/", "link./data/old": "hdfs://old/"}
    mounts = {f"fs.viewfs.mounttable.all.{key}": uri for key, uri in {**links, "link./s3": "s3a://bucket"}.items()}
    configured(tmp_path, {"fs.defaultFS": "viewfs://all", **HIGHLY_AVAILABLE, **mounts})
    site = Client(hadoop_conf_dir=tmp_path, user="me")._backends
    uris = ("viewfs://all/data/a", "viewfs:///data/old/a", "hdfs:///data/older", "hdfs://nn-b/a")
    expected = ["hdfs://main/d/a", "hdfs://nn-old:9000/a", "hdfs://main/d/older", "hdfs://main/a"]
    assert [str(site.file_systems.locate(uri)) for uri in uris] == expected
    assert str(site.root) == "hdfs://main/home/me/.tony"
    for uri, cause in (
        ("hdfs:///x", "none of the mounts"),
        ("hdfs:///s3/a", "not HDFS"),
        ("viewfs://b/", "mount table"),
    ):
        with pytest.raises(InputError, match=cause):
            site.file_systems.locate(uri)


@pytest.mark.parametrize("setting", ["port_range", "httpfs_url", "ca_file"])
def test_a_bad_setting_is_named(tmp_path, setting):
    configured(tmp_path, {"fs.defaultFS": "hdfs://main", **HIGHLY_AVAILABLE})
    client = Client(hadoop_conf_dir=tmp_path, **{setting: str(tmp_path / "core-site.xml")})
    with pytest.raises(InputError, match=f"{setting} in a connection"):
        client.check(Job(command="true", python="python3"))


def test_a_uri_on_another_cluster_is_refused():
    file_systems = FileSystems(
        HdfsAccess("hdfs://nn:8020", [NameService("nn:8020", Endpoint("HDFS", "http://127.0.0.1:9", ""))], "me")
    )
    assert file_systems.locate("hdfs://nn/a/../b").path == "/b"
    with pytest.raises(InputError, match="three slashes"):
        file_systems.locate("hdfs://features/ds=1")
    with pytest.raises(InputError, match="unknown file system"):
        file_systems.locate("abfs://container/a")
