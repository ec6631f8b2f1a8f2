"""A reply that takes longer than a NAT's idle timeout."""

import select
import socket
import socketserver
import struct
import sys
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from bayesmill.llm import connection
from support.calls import ask_all, serve_endpoint, start_test_run
from support.native_endpoint import MODEL_NAMES, serve_protocol

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The proxy reads Linux's TCP_INFO.")

IDLE_TIMEOUT_SECONDS = 2
_SEGMENTS_IN_OFFSET = 140


def count_received_segments(tcp_socket):
    info = tcp_socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
    return struct.unpack_from("I", info, _SEGMENTS_IN_OFFSET)[0]


@contextmanager
def serve_proxy(upstream_port):
    """Like a NAT, drop a connection on which no TCP segment arrives for `IDLE_TIMEOUT_SECONDS`."""

    def relay_connection(client, *_):
        with socket.create_connection(("127.0.0.1", upstream_port)) as upstream:
            segment_count, active_at = 0, time.monotonic()
            while time.monotonic() - active_at < IDLE_TIMEOUT_SECONDS:
                for source in select.select([client, upstream], [], [], 0.05)[0]:
                    if not (data := source.recv(65536)):
                        return
                    (upstream if source is client else client).sendall(data)
                if (count := count_received_segments(client)) != segment_count:
                    segment_count, active_at = count, time.monotonic()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay_connection) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,)).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


@pytest.mark.parametrize(
    ("protocol", "probe_seconds", "status"),
    [(None, 30, "provider_error"), *((protocol, 1, "ok") for protocol in (None, *MODEL_NAMES))],
)
def test_keepalive_probes_keep_a_silent_call_open(tmp_path, monkeypatch, protocol, probe_seconds, status):
    monkeypatch.setattr(connection, "KEEPALIVE_PROBE_SECONDS", probe_seconds)
    delay = IDLE_TIMEOUT_SECONDS + 1
    endpoint = serve_protocol(protocol, delay=delay) if protocol else serve_endpoint(delay=delay)
    with endpoint as server, serve_proxy(port := urlsplit(server.url).port) as proxy_port:
        with monkeypatch.context() as patch:
            for name, value in server.environment().items():
                patch.setenv(name, value.replace(f":{port}", f":{proxy_port}"))
            (reply,) = ask_all(start_test_run(tmp_path), ["q"], name=MODEL_NAMES.get(protocol, "fake/a"), retries=0)
        assert (reply.status, len(server.requests)) == (status, 1)
