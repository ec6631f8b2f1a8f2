"""Turns an Airflow connection into a boto3 session, through Airflow's Amazon provider if that is installed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from threading import RLock
from typing import Any

import boto3
import orjson
from airflow.sdk import Connection
from botocore import exceptions
from botocore.config import Config

from bayesmill.errors import InputError
from bayesmill.store.base import StoreUnavailable
from bayesmill.store.s3 import CLIENT_CONFIG

_SESSION_FIELDS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token", "region_name", "profile_name")
_FIELDS_WITHOUT_PROVIDER = {*_SESSION_FIELDS, "endpoint_url", "verify"}
# boto3 sessions are not thread-safe, and concurrent page requests must share one AssumeRole call.
_LOCK = RLock()


@dataclass(frozen=True, eq=False)
class AwsSession:
    """A boto3 session, with the settings of its connection that boto3 takes per client."""

    conn_id: str
    session: boto3.Session
    extra: Mapping[str, Any] = field(repr=False)
    config: Config | None = None

    def create_client(self, service_name: str, config: Config, **overrides: Any) -> Any:
        """The connection's `config_kwargs` override `config`, and `overrides` are boto3 client arguments."""
        service_config = self.extra.get("service_config", {}).get(service_name, {})
        arguments = {
            "endpoint_url": service_config.get("endpoint_url", self.extra.get("endpoint_url")),
            "verify": self.extra.get("verify"),
            "config": config.merge(self.config) if self.config else config,
        }
        try:
            with _LOCK:
                return self.session.client(service_name, **arguments | overrides)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise InputError(f"Cannot use the connection {self.conn_id!r}: {error}") from None


def get_aws_session(connection: Connection) -> AwsSession:
    """Return the session of `connection`, cached until the connection changes. Role credentials refresh themselves."""
    # Airflow's form stores a blank field as null or as an empty string.
    extra = {name: _strip_text(value) for name, value in connection.extra_dejson.items()}
    keys = {
        "aws_access_key_id": _strip_text(connection.login),
        "aws_secret_access_key": _strip_text(connection.password),
    }
    fields = {name: value for name, value in (*extra.items(), *keys.items()) if value not in (None, "", {})}
    with _LOCK:
        return _create_session(connection.conn_id, orjson.dumps(fields, option=orjson.OPT_SORT_KEYS))


def get_s3_client(connection: Connection, endpoint_url: str | None) -> Any:
    """Return a client that is cached until the connection changes. `endpoint_url` overrides the connection's extra."""
    with _LOCK:
        return _create_s3_client(get_aws_session(connection), endpoint_url)


@lru_cache(maxsize=1)
def _create_s3_client(session: AwsSession, endpoint_url: str | None) -> Any:
    return session.create_client("s3", CLIENT_CONFIG, **({"endpoint_url": endpoint_url} if endpoint_url else {}))


def _strip_text(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


@lru_cache(maxsize=16)
def _create_session(conn_id: str, fields_json: bytes) -> AwsSession:
    fields = orjson.loads(fields_json)
    # The provider would ignore half a key pair, and sign requests as the worker's own identity.
    if ("aws_access_key_id" in fields) != ("aws_secret_access_key" in fields):
        raise InputError(
            f"The connection {conn_id!r} has only one of the access key ID and the secret access key. "
            "Set both, or neither."
        )
    role = f"The connection {conn_id!r} cannot assume role_arn={fields.get('role_arn')!r}"
    try:
        return _create_provider_session(conn_id, fields) or _create_basic_session(conn_id, fields)
    except exceptions.ConnectionError, exceptions.HTTPClientError:
        raise StoreUnavailable(f"{role}: STS is unreachable. Check the network, then run again.") from None
    except exceptions.ClientError as error:
        # The server's message is omitted, because it can contain the access key.
        code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status >= 500 or code == "Throttling":
            raise StoreUnavailable(f"{role}: STS returned a transient error ({code}). Run it again.") from None
        raise InputError(
            f"{role}: sts:{error.operation_name} failed ({code}). Check the access keys, assume_role_kwargs and "
            "the role's trust policy."
        ) from None
    except (exceptions.BotoCoreError, NotImplementedError, TypeError, ValueError) as error:
        raise InputError(f"Cannot use the connection {conn_id!r}: {error}") from None


def _create_provider_session(conn_id: str, fields: dict[str, Any]) -> AwsSession | None:
    """Return None if the Amazon provider is not installed."""
    try:
        from airflow.providers.amazon.aws.hooks.base_aws import SessionFactory
        from airflow.providers.amazon.aws.utils.connection_wrapper import AwsConnectionWrapper
    except ModuleNotFoundError:
        return None
    wrapper = AwsConnectionWrapper.from_connection_metadata(conn_id, extra=fields)
    config = wrapper.botocore_config
    factory = SessionFactory(conn=wrapper, config=CLIENT_CONFIG.merge(config) if config else CLIENT_CONFIG)
    return AwsSession(conn_id, factory.create_session(), fields, config)


def _create_basic_session(conn_id: str, fields: dict[str, Any]) -> AwsSession:
    if unsupported := sorted(fields.keys() - _FIELDS_WITHOUT_PROVIDER):
        raise InputError(
            f"The connection {conn_id!r} sets {', '.join(unsupported)}, which bayesmill cannot apply without Airflow's "
            "Amazon provider. Install apache-airflow-providers-amazon, or remove that from the connection's extra."
        )
    return AwsSession(
        conn_id, boto3.Session(**{name: fields[name] for name in _SESSION_FIELDS if name in fields}), fields
    )
