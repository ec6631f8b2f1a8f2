"""A scripted model whose replies have a given length, and are billed by it."""

from benchmarks.endpoint import PRICE, build_json_response

#: The completion tokens of seven frontier models' correct replies to the diamond query, in raw and in code mode.
ARTICLE_OUTPUT_TOKENS = [14786, 39224, 7623, 12432, 18721, 7576, 10004, 2793, 27339, 13353, 5663, 19864, 5885, 11799]
INPUT_TOKENS = 20


class MeteredModel:
    """An `answer` for `ScriptedEndpoint`. `count_tokens(body)` is the length of the complete reply."""

    def __init__(self, count_tokens, price=None, reported_cost=None, obeys_cap=True, write_text=None):
        self._count_tokens, self._price = count_tokens, price or PRICE
        self._reported_cost, self._obeys_cap = reported_cost, obeys_cap
        self._write_text = write_text or (lambda body: "Final Answer: 0.79")
        self.billed_usd, self.truncated_count = 0.0, 0

    def __call__(self, body):
        output_tokens = self._count_tokens(body)
        is_truncated = self._obeys_cap and output_tokens > body["max_tokens"]
        output_tokens = body["max_tokens"] if is_truncated else output_tokens
        cost = (INPUT_TOKENS * self._price["input"] + output_tokens * self._price["output"]) / 1e6
        self.billed_usd += cost
        self.truncated_count += is_truncated
        message = {"content": "First," if is_truncated else self._write_text(body)}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": output_tokens}
        usage["cost"] = cost if self._reported_cost is None else self._reported_cost
        choice = {"message": message, "finish_reason": "length" if is_truncated else "stop"}
        return build_json_response({"choices": [choice], "usage": usage})
