"""Tells Airflow about bayesmill's connection types. Every Airflow process imports this, so it imports nothing."""

from typing import Any

ENDPOINT_TYPE = "bayesmill_endpoint"
S3_TYPE = "bayesmill_s3"


def provider_info() -> dict[str, Any]:
    return {
        "package-name": "bayesmill",
        "name": "bayesmill",
        "description": "Model endpoints and the S3 store for bayesmill's DAGs.",
        "connection-types": [
            {
                "connection-type": ENDPOINT_TYPE,
                "hook-class-name": "bayesmill.airflow.hooks.EndpointHook",
                "hook-name": "Model endpoint (bayesmill)",
                "ui-field-behaviour": {
                    "hidden-fields": ["schema", "port", "login", "extra"],
                    "relabeling": {"host": "Base URL", "password": "API key"},
                    "placeholders": {"host": "Such as http://127.0.0.1:8000/v1. Empty for a built-in provider."},
                },
            },
            {
                "connection-type": S3_TYPE,
                "hook-class-name": "bayesmill.airflow.hooks.S3StoreHook",
                "hook-name": "S3 store (bayesmill)",
                "ui-field-behaviour": {
                    "hidden-fields": ["schema", "port"],
                    "relabeling": {"host": "Endpoint URL", "login": "Access key ID", "password": "Secret access key"},
                    "placeholders": {"host": "Empty for Amazon S3."},
                },
                "conn-fields": {"region_name": {"label": "Region", "schema": {"type": ["string", "null"]}}},
            },
        ],
    }
