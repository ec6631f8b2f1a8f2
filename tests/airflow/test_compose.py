import json
import re
import stat

import pytest
from cryptography.fernet import Fernet

from support.cluster import copy_docker_directory, make_secrets, render_compose_config


def test_secrets_are_generated_once_and_only_their_owner_reads_them(tmp_path):
    first, other = (make_secrets(copy_docker_directory(tmp_path / name)) for name in ("first", "other"))
    assert not set(first.values()) & set(other.values())
    assert Fernet(first["FERNET_KEY"]).decrypt(Fernet(first["FERNET_KEY"]).encrypt(b"key")) == b"key"
    assert make_secrets(tmp_path / "first/docker") == first
    assert stat.S_IMODE((tmp_path / "first/docker/.env").stat().st_mode) == 0o600


def test_the_compose_file_needs_exactly_the_generated_secrets(tmp_path):
    directory = copy_docker_directory(tmp_path)
    required = set(re.findall(r"\$\{(\w+):\?", (directory / "compose.yaml").read_text()))
    assert required == set(make_secrets(directory))


@pytest.mark.outside
def test_compose_accepts_the_file_and_publishes_ports_on_loopback_only(tmp_path):
    directory = copy_docker_directory(tmp_path)
    refused = render_compose_config(directory)
    assert refused.returncode != 0
    assert "make_secrets.py" in refused.stderr

    make_secrets(directory)
    services = json.loads(render_compose_config(directory).stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1", "127.0.0.1"]
    assert services["worker"]["deploy"]["replicas"] == 2
