"""STS and S3 on loopback, with the IAM behaviour that SeaweedFS lacks: roles, denied actions and bucket policies."""

import re
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from threading import Thread
from urllib.parse import parse_qsl, unquote, urlsplit

ROLE_ARN = "arn:aws:iam::123456789012:role/bayesmill"


class AwsServer(ThreadingHTTPServer):
    def __init__(self, tls_context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}"
        self.objects, self.parts = {}, {}
        self.denied_actions = set()
        #: The headers without which the bucket policy denies a write.
        self.required_headers = {}
        self.credential_lifetimes = repeat(timedelta(hours=1))
        #: The access key and the parameters of each AssumeRole request.
        self.role_requests = []
        #: The access key and the operation of each S3 request.
        self.s3_requests = []

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def send_body(self, body=b"", status=200):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"tag"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_s3_error(self, status, code, message="canary"):
        self.send_body(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status)

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        access_key = re.search(r"Credential=([^/]+)", self.headers["Authorization"])[1]
        if self.path == "/":
            self.handle_assume_role(access_key, dict(parse_qsl(body.decode())))
        else:
            self.handle_s3_request(access_key, body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    def handle_assume_role(self, access_key, parameters):
        server = self.server
        if "sts:AssumeRole" in server.denied_actions:
            error = "<Error><Code>AccessDenied</Code><Message>canary</Message></Error>"
            return self.send_body(f"<ErrorResponse>{error}</ErrorResponse>", 403)
        server.role_requests.append((access_key, parameters))
        return self.send_body(
            "<AssumeRoleResponse><AssumeRoleResult><Credentials>"
            f"<AccessKeyId>role-{len(server.role_requests)}</AccessKeyId>"
            "<SecretAccessKey>secret</SecretAccessKey><SessionToken>token</SessionToken>"
            f"<Expiration>{(datetime.now(UTC) + next(server.credential_lifetimes)).isoformat()}</Expiration>"
            "</Credentials></AssumeRoleResult></AssumeRoleResponse>"
        )

    def handle_s3_request(self, access_key, body):
        server, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
        source = unquote(self.headers.get("x-amz-copy-source", "")).removeprefix("bucket/")
        operation, action = {
            "GET": ("GetObject", "s3:GetObject") if key else ("ListObjectsV2", "s3:ListBucket"),
            "HEAD": ("HeadObject", "s3:GetObject"),
            "PUT": ("UploadPart" if "uploadId" in query else "CopyObject" if source else "PutObject", "s3:PutObject"),
            "POST": ("CreateMultipartUpload" if "uploads" in query else "CompleteMultipartUpload", "s3:PutObject"),
            "DELETE": ("DeleteObject", "s3:DeleteObject"),
        }[self.command]
        server.s3_requests.append((access_key, operation))
        violates_policy = operation in ("PutObject", "CopyObject", "CreateMultipartUpload") and any(
            self.headers.get(name) != value for name, value in server.required_headers.items()
        )
        if violates_policy or action in server.denied_actions:
            return self.send_s3_error(403, "AccessDenied")
        kms_action = {"s3:GetObject": "kms:Decrypt", "s3:PutObject": "kms:GenerateDataKey"}.get(action)
        if kms_action in server.denied_actions:
            message = (
                f"User: canary is not authorized to perform: {kms_action} on resource: arn:aws:kms:::key/1 because"
            )
            return self.send_s3_error(403, "AccessDenied", message)
        if action == "s3:GetObject" and key not in server.objects:
            is_hidden = "s3:ListBucket" in server.denied_actions
            return self.send_s3_error(*((403, "AccessDenied") if is_hidden else (404, "NoSuchKey")))
        if source:
            first, _, last = self.headers.get("x-amz-copy-source-range", "").removeprefix("bytes=").partition("-")
            body = server.objects[source][int(first) : int(last) + 1] if first else server.objects[source]
        return self.send_body(self.apply_operation(operation, key, query, body))

    def apply_operation(self, operation, key, query, body):
        objects, parts = self.server.objects, self.server.parts
        match operation:
            case "GetObject" | "HeadObject":
                return objects[key]
            case "ListObjectsV2":
                keys = sorted(name for name in objects if name.startswith(query["prefix"]))
                items = "".join(f"<Contents><Key>{name}</Key><ETag>tag</ETag></Contents>" for name in keys)
                return f"<ListBucketResult>{items}</ListBucketResult>"
            case "PutObject" | "CopyObject":
                objects[key] = body
            case "CreateMultipartUpload":
                parts[key] = {}
            case "UploadPart":
                parts[key][int(query["partNumber"])] = body
            case "CompleteMultipartUpload":
                objects[key] = b"".join(part for _, part in sorted(parts.pop(key).items()))
            case "DeleteObject":
                objects.pop(key, None)
        return "<Result><UploadId>1</UploadId><ETag>tag</ETag></Result>"
