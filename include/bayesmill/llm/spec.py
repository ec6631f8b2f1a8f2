"""The model and budget sections of a suite or study."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from bayesmill.errors import InputError
from bayesmill.inputs.specs import BaseSpec, JsonFields, get_spec_origin
from bayesmill.llm.messages import ServiceTier
from bayesmill.registry import list_plugin_names

_MODEL_NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]*/\S([^\r\n]*\S)?", re.ASCII)
_HUB_ID_PATTERN = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_FUNCTION_PATH_PATTERN = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_TRANSPORT_FIELDS = {"concurrency", "price", "timeout", "retries", "service_tier"}
# The default `concurrency` of in-process providers, which batch their requests.
_BATCH_CONCURRENCY = {"python": 1024, "local": 64}
#: The default `max_tokens` of an endpoint. The budget and the server may lower it for one call.
DEFAULT_MAX_TOKENS = 128_000
#: The default `max_tokens` of other providers, whose `complete` takes no per-call limit.
FIXED_MAX_TOKENS = 16_384
# `extra` must not set these: each changes the prompt, or the worst case that the budget reserves.
_RESERVED_FIELDS = {
    *("model", "models", "messages", "prompt", "tools", "stream", "n", "best_of", "n_cmpl"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict", "num_predict"),
}
# The cheapest models cost about a cent for a million tokens.
_MIN_PRICE = 0.001


def _strip_dollar_sign(value: Any) -> Any:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


Dollars = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_strip_dollar_sign)]


class Price(BaseSpec):
    """Dollars per million tokens, at the standard service tier."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    """Input tokens that are read from the provider's prompt cache. The default is `input`."""
    cache_write: Dollars | None = None
    """Input tokens that are written to the provider's prompt cache. The default is `input`."""

    def compute_cost(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6

    def select_rates(self, input_tokens: float) -> Price:
        """Return the rates for a prompt of `input_tokens`. A list price may have higher ones for a long prompt."""
        return self

    def list_possible_rates(self, input_tokens: float) -> list[Price]:
        """Return all the rates that may apply to a prompt of at most `input_tokens`."""
        return [self]


class Budget(BaseSpec):
    """The spending limit of one run, over all its tasks and resumes."""

    usd: Dollars | None = None
    calls: Annotated[int, Field(ge=0, le=10**12)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _require_unit(cls, data: Any) -> Any:
        if isinstance(data, str | int | float):
            raise ValueError(f"Write a budget with its unit, as {{usd: 25}} or {{calls: 5000}}, not {data!r}.")
        return data

    @model_validator(mode="after")
    def _require_limit(self) -> Self:
        if self.usd is None and self.calls is None:
            raise ValueError("A budget needs usd or calls, such as {usd: 5}.")
        return self


class ModelSpec(BaseSpec):
    """A model and its settings. A string is shorthand for `name` with the default settings."""

    name: str
    """`provider/model`. It never holds an address or a key."""
    label: str | None = Field(None, min_length=1)
    """Replaces `name` in tables, to distinguish two configurations of one model."""
    max_tokens: Annotated[int, Field(ge=1, le=10**7)] | None = None
    """The longest reply, reasoning included. The default is up to 128,000 on an endpoint, and else 16,384."""
    temperature: float | None = Field(None, ge=0, le=2)
    reasoning_effort: str | None = None
    """Such as low, medium or high. Sent to the endpoint unchanged."""
    extra: JsonFields = Field(default_factory=dict)
    """Additional fields of the request body."""
    concurrency: int = Field(16, ge=1, le=4096)
    """Calls in flight in each task."""
    price: Price | None = None
    """Dollars per million tokens at the standard tier, if no list price is known."""
    service_tier: ServiceTier = "standard"
    """`flex` and `batch` are slower, and cost half the standard price."""
    timeout: float = Field(3600, gt=0)
    """Seconds allowed for one complete reply."""
    retries: int = Field(6, ge=0, le=100)
    """The maximum number of retries after a transient failure."""

    # Excluded from dumps, because workers may mount the project at another path.
    _spec_directory: str = PrivateAttr(".")

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"name": data}
        if isinstance(data, Mapping) and (provider := str(data.get("name")).partition("/")[0]) in _BATCH_CONCURRENCY:
            return {"concurrency": _BATCH_CONCURRENCY[provider], **data}
        return data

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [{"type": "string", "description": "provider/model"}, handler(schema)]}

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str, info: ValidationInfo) -> str:
        if "://" in name:
            raise ValueError("A model's name holds no address. Write myserver/MODEL and set MYSERVER_BASE_URL.")
        if ", " in name:
            raise ValueError(f"{name!r} looks like several models. Put a list in brackets: [{name}].")
        if not _MODEL_NAME_PATTERN.fullmatch(name):
            raise ValueError(f"Write the model {name!r} as provider/model, such as openrouter/openai/gpt-5.2.")
        provider, _, model = name.partition("/")
        origin = get_spec_origin(info)
        if provider == "python" and not origin.is_trusted:
            raise ValueError("A spec from a form cannot name a python/ model. Put the spec in include/.")
        if provider == "python" and not _FUNCTION_PATH_PATTERN.fullmatch(model):
            raise ValueError(f"Write {name!r} as python/package.module:function.")
        if provider == "local" and not origin.is_trusted and _is_local_path(model, origin.directory):
            raise ValueError("A spec from a form cannot name a model directory. Name a Hugging Face model.")
        return name

    @field_validator("price")
    @classmethod
    def _check_price(cls, price: Price | None) -> Price | None:
        """Reject a per-token price, as OpenRouter lists them: the run would spend a million times its budget."""
        rates = (max(price.input, price.output), price.cached_input, price.cache_write) if price else ()
        if any(rate and rate < _MIN_PRICE for rate in rates):
            raise ValueError("A price is in dollars per million tokens, such as {input: 0.40, output: 1.75}.")
        return price

    @field_validator("extra")
    @classmethod
    def _check_extra(cls, extra: dict[str, Any]) -> dict[str, Any]:
        if reserved := sorted(_RESERVED_FIELDS & {key.lower() for key in extra}):
            raise ValueError(
                f"extra cannot set {', '.join(reserved)}: the budget depends on the model, the prompt and the "
                "length of the reply. Use the model's own name and max_tokens."
            )
        return extra

    @model_validator(mode="after")
    def _check_tier_support(self) -> Self:
        if self.service_tier == "standard":
            return self
        if not self.is_endpoint:
            raise ValueError(f"service_tier {self.service_tier!r} needs an endpoint, and {self.name} is not on one.")
        if "service_tier" in self.extra:
            raise ValueError(f"extra cannot set service_tier when the model has service_tier {self.service_tier!r}.")
        return self

    @model_validator(mode="after")
    def _record_spec_directory(self, info: ValidationInfo) -> Self:
        if self.provider in _BATCH_CONCURRENCY and (directory := get_spec_origin(info).directory) != Path():
            self._spec_directory = str(directory.resolve())
        return self

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def model(self) -> str:
        return self.name.partition("/")[2]

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def spec_directory(self) -> Path:
        """The directory that is searched first for a teacher's module or a local model."""
        return Path(self._spec_directory)

    @property
    def is_endpoint(self) -> bool:
        return self.provider == "endpoint" or self.provider not in list_plugin_names("providers")

    @property
    def is_baseline(self) -> bool:
        return self.provider == "baseline"

    @property
    def is_free(self) -> bool:
        return self.is_baseline or self.provider in _BATCH_CONCURRENCY

    @property
    def token_cap(self) -> int:
        return self.max_tokens or (DEFAULT_MAX_TOKENS if self.is_endpoint else FIXED_MAX_TOKENS)

    @property
    def has_adaptive_cap(self) -> bool:
        """Whether the budget may lower `token_cap` for a call."""
        return self.max_tokens is None and self.is_endpoint

    def get_identity(self) -> dict[str, Any]:
        """Return the settings that can change a reply. The others may differ when a run resumes."""
        return self.model_dump(mode="json", exclude=_TRANSPORT_FIELDS, exclude_defaults=True)

    def get_transport_settings(self) -> dict[str, Any]:
        return {**self.model_dump(mode="json", include=_TRANSPORT_FIELDS), "folder": self._spec_directory}

    def apply_transport_settings(self, transport: Mapping[str, Any]) -> ModelSpec:
        # The settings of an older run lack the fields that were added since.
        fields = {key: value for key, value in transport.items() if key in _TRANSPORT_FIELDS}
        model = ModelSpec.model_validate({**self.get_identity(), **fields})
        model._spec_directory = transport["folder"]
        return model


def _is_local_path(model: str, spec_directory: Path) -> bool:
    is_hub_id = _HUB_ID_PATTERN.fullmatch(model) and ".." not in model
    return not is_hub_id or Path(model).exists() or (spec_directory / model).exists()


def require_budget(models: Iterable[ModelSpec], budget: Budget | None) -> None:
    paid_names = [model.name for model in models if model.is_endpoint]
    if paid_names and budget is None:
        raise InputError(
            f"{paid_names[0]} is on an endpoint, so the run needs a budget. Add `budget: {{usd: 5}}` or "
            "`budget: {calls: 1000}`."
        )
