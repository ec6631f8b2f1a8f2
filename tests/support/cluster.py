"""The services of docker/compose.yaml as native processes: its commands and settings, on loopback ports."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bayesmill.airflow.local.instance import AirflowInstance
from support.airflow_server import wait_until
from support.programs import PROJECT, free_port, require_program


def copy_docker_directory(directory):
    return Path(shutil.copytree(PROJECT / "docker", directory / "docker", ignore=shutil.ignore_patterns(".env")))


def make_secrets(docker):
    subprocess.run([sys.executable, docker / "make_secrets.py"], check=True, capture_output=True)
    return dict(line.split("=", 1) for line in (docker / ".env").read_text().splitlines())


def render_compose_config(docker):
    command = [require_program("docker-compose"), "-f", docker / "compose.yaml", "config", "--format", "json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@dataclass
class Cluster:
    #: For `AirflowClient`.
    instance: AirflowInstance
    #: The arguments of a boto3 client for the store.
    s3: dict
    secrets: dict
    #: By the worker's directory.
    workers: dict


def kill_process_tree(process):
    """Send SIGKILL to the process and its descendants, as when a machine is lost."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        root.suspend()
        for each in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


@contextmanager
def start_cluster(project, directory, environment):
    """Each service gets its own copy of the project, as it would in a container. Only logs are shared."""
    secrets = make_secrets(docker := copy_docker_directory(directory))
    ports = {address: free_port() for address in ("postgres:5432", "redis:6379", "seaweedfs:8333", "api-server:8080")}
    database, broker, s3, api = ports.values()
    config = render_compose_config(docker).stdout.replace("$$", "$")
    services = json.loads(re.sub("|".join(ports), lambda found: f"127.0.0.1:{ports[found[0]]}", config))["services"]
    (directory / "logs").mkdir()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "AIRFLOW"))}
    native = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(api),
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{api}",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(directory / "passwords.json"),
        "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(directory / "logs"),
        **environment,
    }

    with ExitStack() as stack:

        def start_process(name, command, home, variables=None, **options):
            with (directory / f"{name}.log").open("wb") as log:
                variables = {**inherited, **(variables or {})}
                process = subprocess.Popen(command, cwd=home, env=variables, stdout=log, stderr=log, **options)
            stack.callback(kill_process_tree, process)
            return process

        def start_airflow(service, name=None, *arguments):
            home = shutil.copytree(project, directory / (name or service))
            variables = {**services[service]["environment"], **native, "AIRFLOW_HOME": str(home)}
            return start_process(name or service, [*services[service]["command"], *arguments], home, variables)

        weed = services["seaweedfs"]
        start_process("seaweedfs", _build_weed_command(weed["command"], directory, s3), directory, weed["environment"])
        redis = [require_program("redis-server"), *services["redis"]["command"][1:]]
        start_process("redis", [*redis, "--bind", "127.0.0.1", "--port", str(broker)], directory)
        stack.enter_context(_start_postgres(secrets["POSTGRES_PASSWORD"], database))
        wait_until(lambda: all(map(_is_listening, (s3, broker))))
        assert start_airflow("setup").wait() == 0, (directory / "setup.log").read_text()[-3000:]

        for service in ("api-server", "dag-processor", "scheduler"):
            start_airflow(service)
        workers = {directory / name: start_airflow("worker", name, "-H", name) for name in ("worker-a", "worker-b")}
        wait_until(lambda: _is_listening(api))
        keys = {"aws_access_key_id": secrets["S3_ACCESS_KEY"], "aws_secret_access_key": secrets["S3_SECRET_KEY"]}
        instance = AirflowInstance(project, directory, api, services["worker"]["environment"]["BAYESMILL_STORE"])
        yield Cluster(instance, {"endpoint_url": f"http://127.0.0.1:{s3}", **keys}, secrets, workers)


def _build_weed_command(arguments, directory, s3_port):
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    (directory / "objects").mkdir()
    own = [
        f"-dir={directory / 'objects'}",
        "-s3.ip.bind=127.0.0.1",
        f"-s3.port={s3_port}",
        f"-s3.port.grpc={free_port()}",
    ]
    kept = [argument for argument in arguments if not argument.startswith(("-dir=", "-s3.ip.bind="))]
    return [require_program("weed"), *kept, *own, *ports, "-volume.minFreeSpace=0"]


@contextmanager
def _start_postgres(password, port):
    # Postgres refuses to run as root, and its own user cannot enter pytest's directories.
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as home:
        (Path(home) / "password").write_text(password)
        if user:
            shutil.chown(home, "postgres")

        def run_program(program, *arguments, **options):
            command = [require_program(program), *arguments]
            subprocess.run(command, cwd=home, check=True, capture_output=True, **user, **options)

        run_program(
            "initdb", "-D", "data", "-U", "airflow", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "-N"
        )
        settings = f"-h 127.0.0.1 -p {port} -k {home} -F"
        run_program("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", settings)
        try:
            run_program(
                "createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "airflow", "airflow", env={"PGPASSWORD": password}
            )
            yield
        finally:
            run_program("pg_ctl", "stop", "-D", "data", "-m", "immediate")


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
