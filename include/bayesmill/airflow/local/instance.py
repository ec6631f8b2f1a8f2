"""One local Airflow: its home directory, its secrets and its configuration."""

import base64
import json
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

HOST = "127.0.0.1"
USER = "admin"


@dataclass(frozen=True)
class AirflowInstance:
    #: Holds dags/, plugins/, include/ and airflow_settings.yaml.
    project: Path
    #: Holds the database, logs and secrets.
    home: Path
    port: int
    #: An absolute path or an s3:// address.
    store: str
    #: Environment variables that take precedence over all others.
    overrides: Mapping[str, str] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return self.overrides.get("AIRFLOW__API__BASE_URL", f"http://{HOST}:{self.port}").rstrip("/")

    @property
    def passwords_file(self) -> Path:
        return self.home / "passwords.json"

    def read_password(self, user: str = USER) -> str:
        return json.loads(self.passwords_file.read_text())[user]

    def get_log_path(self, service: str) -> Path:
        return self.home / "logs" / f"{service}.log"

    def create_home(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.home / "logs").mkdir(exist_ok=True)
        _write_once(self.passwords_file, {USER: secrets.token_urlsafe(16)})
        keys = ("AIRFLOW__CORE__FERNET_KEY", "AIRFLOW__API__SECRET_KEY")
        generated = {key: base64.urlsafe_b64encode(secrets.token_bytes(32)).decode() for key in keys}
        _write_once(self.home / "secrets.json", {**generated, "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64)})

    def build_environment(self) -> dict[str, str]:
        """Return the services' environment. The shell overrides `tunable`, but not the database or the host."""
        tunable = {
            "AIRFLOW__CORE__PARALLELISM": str(max(4, min(os.process_cpu_count() or 1, 16))),
            # A task's step is repeatable, so a killed task should be detected and retried soon.
            "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "120",
            "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "30",
            # A busy laptop answers slowly, and Airflow kills a task after a few missed heartbeats.
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "30",
            "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "10",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "120",
            "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "180",
            "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
            "AIRFLOW__DAG_PROCESSOR__PRINT_STATS_INTERVAL": "0",
            "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
            "AIRFLOW__API__INSTANCE_NAME": "bayesmill",
            # A failed task's message ends with the fix, which would be off screen.
            "AIRFLOW__API__DEFAULT_WRAP": "True",
        }
        fixed = {
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW_CONFIG": str(self.home / "airflow.cfg"),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self.home / 'airflow.db'}",
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.project / "dags"),
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(self.project / "plugins"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__AUTH_MANAGER": _SIMPLE_AUTH_MANAGER,
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "False",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.passwords_file),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__API__HOST": HOST,
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__SCHEDULER__ENABLE_HEALTH_CHECK": "False",
            "BAYESMILL_STORE": self.store,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "DO_NOT_TRACK": "1",
            **{name: f"{os.environ.get(name, '')},{HOST}".lstrip(",") for name in _get_no_proxy_names()},
        }
        generated = json.loads((self.home / "secrets.json").read_text())
        # Without cached bytecode, every task would compile its imports again.
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        return {**tunable, **inherited, **fixed, **generated, **self.overrides}


_SIMPLE_AUTH_MANAGER = "airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager"


def _get_no_proxy_names() -> list[str]:
    """Tasks reach the API server directly, even where the shell names a proxy."""
    return [name for name in ("no_proxy", "NO_PROXY") if name in os.environ] or ["no_proxy"]


def _write_once(path: Path, values: Mapping[str, str]) -> None:
    if not path.exists() or not path.stat().st_size:
        path.touch(mode=0o600)
        path.write_text(json.dumps(values))
