"""A loopback server that gives one fixed reply in each wire protocol.

`python -m benchmarks.fixed_endpoint DELAY` prints its URL, and serves until standard input ends. For each line of
input, it prints the statistics since the previous one.
"""

import sys

import orjson
from aiohttp import web

from benchmarks.endpoint import ScriptedEndpoint, build_json_response

TEXT = "The answer is 0.5"
_USAGE = {"input_tokens": 900, "output_tokens": 8}
_RESPONSE = {
    "id": "resp_1",
    "object": "response",
    "created_at": 0,
    "model": "model",
    "status": "completed",
    "output": [
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": TEXT, "annotations": []}],
        }
    ],
    "usage": {
        **_USAGE,
        "total_tokens": 908,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    },
}
_MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "model", "content": [], "usage": _USAGE}
_EVENTS = [
    {"type": "message_start", "message": _MESSAGE},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": _USAGE},
    {"type": "message_stop"},
]
_EVENT_STREAM = "".join(f"event: {event['type']}\ndata: {orjson.dumps(event).decode()}\n\n" for event in _EVENTS)
_CONVERSE_RESPONSE = {
    "output": {"message": {"role": "assistant", "content": [{"text": TEXT}]}},
    "stopReason": "end_turn",
    "usage": {"inputTokens": 900, "outputTokens": 8, "totalTokens": 908},
    "metrics": {"latencyMs": 1},
}


class FixedReplyEndpoint(ScriptedEndpoint):
    route = "/{path:.*}"

    def _build_reply(self, body):
        if "input" in body:
            return build_json_response(_RESPONSE)
        if "model" not in body:
            return build_json_response(_CONVERSE_RESPONSE)
        if not body["model"].startswith("claude"):
            return super()._build_reply(body)
        if body.get("stream"):
            return web.Response(text=_EVENT_STREAM, content_type="text/event-stream")
        return build_json_response(_MESSAGE | {"content": [{"type": "text", "text": TEXT}], "stop_reason": "end_turn"})


if __name__ == "__main__":
    with FixedReplyEndpoint(lambda body: TEXT, delay=float(sys.argv[1])) as server:
        print(server.url, flush=True)
        for _ in sys.stdin:
            times = server.times or [0]
            statistics = {"requests": len(server.times), "busy": server.busy_seconds, "span": times[-1] - times[0]}
            print(orjson.dumps(statistics).decode(), flush=True)
            server.requests, server.served, server.times, server.busy_seconds = [], [], [], 0.0
