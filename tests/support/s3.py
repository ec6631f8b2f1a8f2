"""A real S3 server for tests: SeaweedFS, on loopback."""

import os
import subprocess
import time
from secrets import token_hex

import pytest

from support.programs import free_port, require_program

BUCKET = "bayesmill"
_STARTUP_TIMEOUT_SECONDS = 120


class S3Server:
    def __init__(self, directory):
        self._directory = directory
        ports = set()
        while len(ports) < 8:
            ports.add(free_port())
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        self._ports = dict(zip(names, ports, strict=True))
        self.url = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.secret = f"canary-{token_hex(12)}"
        #: The environment variables with which another process reaches the server.
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def create_client(self):
        import boto3

        keys = {"aws_access_key_id": "test", "aws_secret_access_key": self.secret}
        return boto3.client("s3", endpoint_url=self.url, region_name="us-east-1", **keys)

    def start_process(self):
        # SeaweedFS reads the credentials of its single user from the environment.
        command = [require_program("weed"), "server", "-s3", f"-dir={self._directory}"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
        command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        with (self._directory / "weed.log").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self._directory, env=os.environ | self.environment, stdout=log, stderr=log
            )
        self._wait_until_writable()

    def _wait_until_writable(self):
        from botocore.exceptions import BotoCoreError, ClientError

        client, deadline = self.create_client(), time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        last_error = None
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket=BUCKET)
                client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready" * 1000)
            except (BotoCoreError, ClientError) as error:
                last_error = error
                time.sleep(0.2)
            else:
                return
        self.stop_process()
        pytest.fail(f"SeaweedFS did not start ({last_error}):\n{(self._directory / 'weed.log').read_text()[-3000:]}")

    def stop_process(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    server.start_process()
    yield server
    server.stop_process()


@pytest.fixture
def s3_location(s3_server, monkeypatch):
    """An empty s3:// store, with the environment set for it."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{token_hex(6)}"
