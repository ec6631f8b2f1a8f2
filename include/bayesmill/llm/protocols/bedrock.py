"""Sends Converse requests. boto3 validates and addresses the first, and signs each one.

Its own request path would triple the CPU time of signing. Its transport blocks a thread that cannot be cancelled, and
has no setting for the keepalive interval.
"""

import asyncio
import os
import ssl
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import boto3
import orjson
from botocore import UNSIGNED
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    CredentialRetrievalError,
    HTTPClientError,
    NoCredentialsError,
    NoRegionError,
)
from botocore.exceptions import ConnectionError as BotocoreConnectionError
from yarl import URL

from bayesmill.errors import InputError
from bayesmill.llm.connection import EndpointConnection, HttpResponse, build_response
from bayesmill.llm.endpoints import Endpoint
from bayesmill.llm.faults import Fault
from bayesmill.llm.protocols.base import Body
from bayesmill.llm.spec import ModelSpec


class _RequestCreated(Exception):
    """Takes a request from boto3 before it is sent."""

    def __init__(self, request: AWSRequest) -> None:
        self.request = request


def _intercept_request(request: AWSRequest, **_: Any) -> NoReturn:
    raise _RequestCreated(request)


class BedrockSender:
    def __init__(self, model: ModelSpec, endpoint: Endpoint) -> None:
        self._model, self._api_key = model, endpoint.api_key
        config = Config(retries={"total_max_attempts": 1}, **({"signature_version": UNSIGNED} if self._api_key else {}))
        try:
            if endpoint.create_aws_client:
                self._client = endpoint.create_aws_client("bedrock-runtime", config)
            else:
                session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
                self._client = session.client("bedrock-runtime", config=config)
        except NoRegionError:
            raise InputError(
                "bedrock/ models need a region. Set AWS_REGION, or `region_name` in the Airflow connection 'bedrock'."
            ) from None
        except (BotoCoreError, ValueError) as error:
            raise InputError(f"The AWS configuration for bedrock/ models is invalid: {error}") from None
        self._client.meta.events.register("request-created.bedrock-runtime.Converse", _intercept_request)
        self._template: AWSRequest | None = None
        # boto3 has no public accessor for the value that it resolves from `verify`, AWS_CA_BUNDLE and the profile.
        self._verify = _load_ca_bundle(self._client._endpoint.http_session._verify)

    @cached_property
    def connection(self) -> EndpointConnection:
        endpoint = Endpoint(self._client.meta.endpoint_url, self._api_key)
        # boto3 also takes a proxy without a scheme.
        proxies = {
            scheme: url if "://" in url else f"http://{url}"
            for scheme, url in (self._client.meta.config.proxies or {}).items()
        }
        return EndpointConnection(endpoint, self._model.timeout, self._verify, proxies or None)

    async def send_body(self, body: Body) -> HttpResponse:
        # A refresh of a role's credentials blocks. Otherwise a thread would double the CPU time of a call.
        credentials = self._client._get_credentials()
        if isinstance(credentials, RefreshableCredentials) and credentials.refresh_needed():
            request = await asyncio.to_thread(self._sign_request, body)
        else:
            request = self._sign_request(body)
        headers = dict(request.headers.items())
        if self._api_key:
            headers["Authorization"] = f"Bearer {self._api_key}"
        # A signature error quotes the signed headers.
        secrets = [headers.get("X-Amz-Security-Token", ""), headers.get("Authorization", "").removeprefix("Bearer ")]
        url = URL(request.url, encoded=True)
        return build_response(*await self.connection.send_bytes(url, headers, request.data, secrets))

    def _build_template(self, body: Body) -> AWSRequest:
        try:
            # The other turns may hold blobs in base64, as they arrived, and boto3 takes bytes.
            return self._client.converse(modelId=self._model.model, **body | {"messages": body["messages"][:1]})
        except _RequestCreated as created:
            return created.request

    def _sign_request(self, body: Body) -> AWSRequest:
        try:
            template = self._template = self._template or self._build_template(body)
            request = AWSRequest("POST", template.url, {"Content-Type": "application/json"}, orjson.dumps(body))
            request.context = dict(template.context)
            # The client's signer applies the region, the scheme and the credentials that boto3 has resolved.
            self._client._request_signer.sign("Converse", request)
            return request
        except NoCredentialsError:
            message = "bedrock/ models need AWS credentials: a role, AWS_PROFILE, access keys or BEDROCK_API_KEY."
            raise Fault(message, "fatal") from None
        except (BotocoreConnectionError, HTTPClientError, CredentialRetrievalError) as error:
            raise Fault(f"Cannot refresh the AWS credentials ({type(error).__name__}).") from None
        except (BotoCoreError, ClientError) as error:
            raise Fault(f"boto3 cannot sign the request: {error}", "fatal") from None


def _load_ca_bundle(verify: str | bool) -> ssl.SSLContext | bool:
    if isinstance(verify, bool):
        return verify
    try:
        if Path(verify).is_dir():
            return ssl.create_default_context(capath=verify)
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise InputError(
            f"Cannot load the CA bundle {verify!r} for bedrock/ models: {error.strerror}. Correct AWS_CA_BUNDLE, or "
            "`verify` in the Airflow connection 'bedrock'."
        ) from None
