"""A scripted OpenAI-compatible server on loopback, for tests and benchmarks.

    with ScriptedEndpoint(answer=lambda body: "0.79", delay=0.05, fault_rate=0.2) as server:
        os.environ.update(server.environment("fake"))  # Serves every model named fake/...

`answer(body)` returns the reply's text, a dict of message fields, or an `aiohttp.web.Response`. `faults` lists keys of
`FAULTS` for the first requests, with None for a successful reply. Later requests get a transient fault with probability
`fault_rate`.
"""

import asyncio
import random
import threading
import time

import orjson
from aiohttp import web

API_KEY = "sk-canary-5f1e0c7b9a3d4e62"
#: Dollars per million tokens, as listed at /v1/models and charged in `usage.cost`.
PRICE = {"input": 1.0, "output": 4.0}


def build_json_response(body, status=200, headers=None):
    return web.Response(body=orjson.dumps(body), status=status, headers=headers, content_type="application/json")


def build_error_response(status, message, headers=None, **fields):
    return build_json_response({"error": {"message": message, "code": status, **fields}}, status, headers)


def _build_partial_response(**fields):
    return build_json_response({"choices": [{"message": {"content": "The answer is 0.123"}, **fields}]})


TRANSIENT_FAULTS = {
    "rate_limit": lambda: build_error_response(429, "Slow down", {"Retry-After": "0"}),
    "server_error": lambda: build_error_response(500, "Internal error"),
    "html": lambda: web.Response(status=502, text="<html>Bad gateway</html>", content_type="text/html"),
    "error_in_200": lambda: build_json_response({"error": {"code": 502, "message": "Provider returned error"}}),
    "error_in_choice": lambda: _build_partial_response(error={"code": 502, "message": "Provider disconnected"}),
    "failed_ending": lambda: _build_partial_response(finish_reason="error"),
    "cut_json": lambda: web.Response(text='{"choices": [{"message": {"cont', content_type="application/json"),
    "no_choices": lambda: build_json_response({"choices": []}),
    "disconnect": None,
}
FAULTS = TRANSIENT_FAULTS | {
    "bad_key": lambda: build_error_response(401, f"Incorrect API key provided: {API_KEY}"),
    "no_credit": lambda: build_error_response(402, "Insufficient credits"),
    "too_long": lambda: build_error_response(400, "The request exceeds the available context size"),
    "trickle": None,
}


class ScriptedEndpoint:
    route = "/v1/chat/completions"

    def __init__(
        self, answer=lambda body: "0.5", *, delay=0.0, faults=(), fault_rate=0.0, seed=0, priced=True, ssl_context=None
    ):
        self.answer, self.delay, self.faults, self.fault_rate = answer, delay, list(faults), fault_rate
        self.priced, self._ssl_context = priced, ssl_context
        #: The bodies of all requests, and of those that got a successful reply.
        self.requests, self.served = [], []
        #: The arrival time of each request, and the headers of the last one.
        self.times, self.headers = [], {}
        #: Dollars charged, the peak number of requests in flight, and the sum of their durations.
        self.charged, self.peak, self.busy_seconds = 0.0, 0, 0.0
        #: JSON for GET requests, by path.
        self.pages = {}
        self._in_flight = 0
        self._random = random.Random(seed)

    def environment(self, provider="fake"):
        return {f"{provider.upper()}_BASE_URL": self.url, f"{provider.upper()}_API_KEY": API_KEY}

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_server(), self._loop).result()
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._stop_server(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start_server(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post(self.route, self._handle_completion)
        app.router.add_get("/{path:.*}", self._handle_get)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024, ssl_context=self._ssl_context).start()
        self.url = f"{'https' if self._ssl_context else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _stop_server(self):
        await self._runner.cleanup()
        # Handlers whose client was killed are still sleeping for `delay`.
        waiting = asyncio.all_tasks() - {asyncio.current_task()}
        for task in waiting:
            task.cancel()
        await asyncio.gather(*waiting, return_exceptions=True)

    async def _handle_get(self, request):
        if request.path in self.pages:
            return build_json_response(self.pages[request.path])
        if self.priced and request.path.startswith("/v1/models"):
            pricing = {"prompt": str(PRICE["input"] / 1e6), "completion": str(PRICE["output"] / 1e6)}
            offers = [{"id": name, "pricing": pricing} for name in ("model", "teacher", "judge", "a", "b")]
            data = {"endpoints": offers} if request.path.endswith("/endpoints") else offers
            return build_json_response({"data": data})
        return build_error_response(404, "Not found")

    async def _handle_completion(self, request):
        body = orjson.loads(await request.read())
        start = time.monotonic()
        self.requests.append(body)
        self.times.append(start)
        self.headers = request.headers
        fault = self.faults.pop(0) if self.faults else self._draw_fault()
        self._in_flight += 1
        self.peak = max(self.peak, self._in_flight)
        try:
            await asyncio.sleep(self.delay)
            return await self._send_fault(fault, request) if fault else self._build_reply(body)
        finally:
            self._in_flight -= 1
            self.busy_seconds += time.monotonic() - start

    def _draw_fault(self):
        return self._random.choice(list(TRANSIENT_FAULTS)) if self._random.random() < self.fault_rate else None

    async def _send_fault(self, fault, request):
        if isinstance(fault, web.Response):
            return fault
        if FAULTS[fault]:
            return FAULTS[fault]()
        response = web.StreamResponse()
        if fault == "trickle":
            await response.prepare(request)
            while request.transport and not request.transport.is_closing():
                await response.write(b" ")
                await asyncio.sleep(0.02)
        if request.transport:
            request.transport.abort()
        return response

    def _build_reply(self, body):
        answer = self.answer(body)
        if isinstance(answer, web.Response):
            return answer
        message = {"role": "assistant", **(answer if isinstance(answer, dict) else {"content": answer})}
        finish_reason = message.pop("finish_reason", "tool_calls" if message.get("tool_calls") else "stop")
        logprobs = message.pop("logprobs", None)
        choice = {"index": 0, "logprobs": logprobs, "message": message, "finish_reason": finish_reason}
        input_tokens = len(orjson.dumps(body["messages"])) // 3
        cap = body.get("max_tokens") or body.get("max_completion_tokens") or 10**6
        output_tokens = min(cap, len(orjson.dumps(message)) // 3)
        usage = {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        cost = (input_tokens * PRICE["input"] + output_tokens * PRICE["output"]) / 1e6
        self.charged += cost
        self.served.append(body)
        metadata = {"id": "reply", "object": "chat.completion", "created": 0, "model": body["model"]}
        usage |= {"cost": cost} if self.priced else {}
        return build_json_response({**metadata, "choices": [choice], "usage": usage})
