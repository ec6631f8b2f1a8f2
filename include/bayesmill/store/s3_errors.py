"""Translates boto3's exceptions into errors that name the cause and the fix."""

import re

from botocore import exceptions

from bayesmill.errors import Error, InputError
from bayesmill.store.base import ObjectNotFound, StoreError, StoreUnavailable

_WRITE_CONFLICT_CODES = {"PreconditionFailed", "ConditionalRequestConflict"}
_CREDENTIAL_CODES = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"}
_TRANSIENT_CODES = {"RequestTimeout", "Throttling"}
# A HEAD response has no body, so its code is the HTTP status.
_ACCESS_DENIED_CODES = {"AccessDenied", "403"}
#: The IAM action of each operation. The others are writes, which need s3:PutObject.
_IAM_ACTIONS = {
    "ListObjectsV2": "s3:ListBucket",
    "GetObject": "s3:GetObject",
    "HeadObject": "s3:GetObject",
    "GetObjectTagging": "s3:GetObjectTagging",
    "DeleteObject": "s3:DeleteObject",
}
_DENIAL_PATTERN = re.compile(r'not authorized to perform: (\w+:\w+) on (?:resource: "?(arn:[^\s"]+))?')


class WriteConflict(StoreUnavailable):
    """Another writer changed the object first."""


class AccessDenied(StoreError):
    """The credentials are valid, and a policy denies the request."""


def classify_error(error: Exception, bucket: str, key: str) -> tuple[type[Error], str]:
    """Return the exception type and the message for an error that boto3 raised. `key` includes the store's prefix."""
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return StoreError, "no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return StoreError, "the TLS certificate is not trusted. Set AWS_CA_BUNDLE, or `verify` in the connection."
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError):
        return StoreUnavailable, "S3 is unreachable. Check the network and AWS_ENDPOINT_URL, then run again to resume."
    if isinstance(error, exceptions.ParamValidationError):
        return InputError, f"{bucket!r} is not a valid bucket name."
    if not isinstance(error, exceptions.ClientError):
        return StoreError, str(error)
    # The server's message is omitted, because it can contain the access key.
    code = error.response.get("Error", {}).get("Code", "")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    # Role credentials are refreshed inside S3 calls.
    is_sts_error = error.operation_name.startswith("AssumeRole")
    if (status >= 500 and status != 501) or status == 429 or code in _TRANSIENT_CODES:
        service = "STS" if is_sts_error else "S3"
        return StoreUnavailable, f"{service} returned a transient error ({code}). Run it again to resume."
    if is_sts_error:
        return (
            StoreError,
            f"sts:{error.operation_name} failed ({code}). Check the AWS keys and the role's trust policy.",
        )
    if code == "NoSuchBucket":
        return StoreError, f"the bucket {bucket!r} does not exist. Create it first."
    if code in _WRITE_CONFLICT_CODES:
        return WriteConflict, "another worker modified it concurrently. Run it again."
    if status == 404:
        return ObjectNotFound, "there is no such object."
    if code in _ACCESS_DENIED_CODES:
        return AccessDenied, _describe_denial(error, bucket, key)
    if status in (401, 403) or code in _CREDENTIAL_CODES:
        return StoreError, f"access denied ({code}). Check the AWS keys."
    if code.startswith("KMS."):
        return StoreError, f"KMS rejected the request ({code}). Check the key and BAYESMILL_S3_KMS_KEY_ID."
    return StoreError, f"S3 rejected the request ({code})."


def _describe_denial(error: exceptions.ClientError, bucket: str, key: str) -> str:
    action = _IAM_ACTIONS.get(error.operation_name, "s3:PutObject")
    resource = f"arn:aws:s3:::{bucket}" + ("" if action == "s3:ListBucket" else f"/{key}")
    # Within one organization AWS names the denied action, which may belong to KMS.
    if denial := _DENIAL_PATTERN.search(error.response.get("Error", {}).get("Message", "")):
        action, resource = denial[1], denial[2] or ("the KMS key" if denial[1].startswith("kms:") else resource)
    message = f"access denied for {action} on {resource}. Allow that action in the IAM and resource policies."
    if action == "s3:ListBucket":
        message += " Without it, S3 reports a missing key as a denied s3:GetObject."
    if action == "s3:PutObject":
        message += (
            " If the bucket policy requires encryption headers, set BAYESMILL_S3_ENCRYPTION and "
            "BAYESMILL_S3_KMS_KEY_ID to the values that it requires."
        )
    return message
