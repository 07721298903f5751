"""What a coordinator is told at its start: where its run folder is, and the job's secrets.

It travels as a private file. The secrets in it are encrypted under a one-time key, which travels in the master's
environment. So neither what YARN records of a container, nor a snapshot or the trash of HDFS, reveals them alone.
"""

import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from airflow_tony._backends.clusters.interface import STARTUP_FILE, StartupFile
from airflow_tony.runtime.address import RunAddress

_KEY_VARIABLE = "TONY_STARTUP_KEY"


class _FileContent(msgspec.Struct):
    address: RunAddress
    encrypted_secrets: bytes = b""
    encrypted_buckets: bytes = b""


class StartupConfig(msgspec.Struct, frozen=True):
    address: RunAddress
    secrets: dict[str, str]

    @classmethod
    def receive(cls) -> "StartupConfig":
        file = msgspec.json.decode(Path(STARTUP_FILE).read_bytes(), type=_FileContent)
        if not file.encrypted_secrets:
            return cls(file.address, {})
        from cryptography.fernet import Fernet  # a job without secrets need not load it

        fernet, encrypted = Fernet(os.environ[_KEY_VARIABLE]), (file.encrypted_secrets, file.encrypted_buckets)
        secrets, buckets = (msgspec.json.decode(fernet.decrypt(each), type=dict[str, str]) for each in encrypted)
        return cls(replace(file.address, buckets=buckets), secrets)

    def seal(self) -> StartupFile:
        if not (self.secrets or self.address.buckets):
            return StartupFile(msgspec.json.encode(_FileContent(self.address)), {})
        from cryptography.fernet import Fernet

        key = Fernet.generate_key()
        encrypted = (Fernet(key).encrypt(msgspec.json.encode(each)) for each in (self.secrets, self.address.buckets))
        file = _FileContent(replace(self.address, buckets={}), *encrypted)
        return StartupFile(msgspec.json.encode(file), {_KEY_VARIABLE: key.decode()})
