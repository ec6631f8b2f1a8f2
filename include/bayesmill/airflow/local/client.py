"""The subset of Airflow's REST API that the launcher needs."""

from typing import Any
from urllib.parse import quote

import httpx

from bayesmill.airflow.local.instance import USER, AirflowInstance


class AirflowClient:
    def __init__(self, instance: AirflowInstance, user: str = USER) -> None:
        self._http = httpx.Client(base_url=instance.url, timeout=120, trust_env=False, limits=_NO_KEEP_ALIVE)
        login = self._http.post("/auth/token", json={"username": user, "password": instance.read_password(user)})
        self.auth_headers = {"Authorization": f"Bearer {login.raise_for_status().json()['access_token']}"}

    def send_request(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        response = self._http.request(method, f"/api/v2{path}", json=body, params=query, headers=self.auth_headers)
        return response.raise_for_status().json() if response.status_code != httpx.codes.NO_CONTENT else None

    def get_json(self, path: str, **query: Any) -> Any:
        return self.send_request("GET", path, **query)

    def trigger_dag(self, dag_id: str, conf: dict[str, Any] | None = None) -> str:
        """Start a DAG run, and return its ID."""
        return self.send_request("POST", f"/dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf or {}})[
            "dag_run_id"
        ]

    def get_run_state(self, dag_id: str, dag_run_id: str) -> str:
        return self.get_json(build_dag_run_path(dag_id, dag_run_id))["state"]

    def list_tasks(self, dag_id: str, dag_run_id: str) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        while True:
            page = self.get_json(
                f"{build_dag_run_path(dag_id, dag_run_id)}/taskInstances", limit=100, offset=len(found), order_by="id"
            )
            found += page["task_instances"]
            if not page["task_instances"] or len(found) >= page["total_entries"]:
                return found

    def read_log(self, task: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the log records of the latest try of `task`."""
        path = f"{build_dag_run_path(task['dag_id'], task['dag_run_id'])}/taskInstances/{task['task_id']}/logs"
        return self.get_json(f"{path}/{task['try_number']}", map_index=task["map_index"], full_content=True)["content"]


# The server closes a connection after an error, and waits for open ones when it stops.
_NO_KEEP_ALIVE = httpx.Limits(max_keepalive_connections=0)


def build_dag_run_path(dag_id: str, dag_run_id: str) -> str:
    return f"/dags/{dag_id}/dagRuns/{quote(dag_run_id, safe='')}"
