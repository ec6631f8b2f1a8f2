"""The stored state of one unit's batches. Every transition is idempotent, so any process can repeat it after a kill."""

import time
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from bayesmill.llm.budget.accounts import BatchAccount, BudgetAccounts, CallStatistics, read_accounts, update_accounts
from bayesmill.store.base import Store
from bayesmill.store.ledger import Amount, retry_store_write
from bayesmill.store.runs import dump_record, get_work_key, load_record


@dataclass(frozen=True, slots=True)
class BatchItem:
    #: The ledger key of the request.
    key: str
    max_tokens: int
    #: Whether the budget lowered `max_tokens`, so that a reply truncated there must not be graded.
    is_cap_lowered: bool
    worst_case: Amount
    has_schema: bool = False


@dataclass(frozen=True)
class BatchManifest:
    """Everything that collecting a batch needs, even after the run has been resumed with other settings."""

    token: str
    ledger_name: str
    model_key: str
    #: A dump of the `ModelSpec`, and of the `Price` that applies if the provider reports no cost.
    model: dict[str, Any]
    price: dict[str, Any] | None
    #: See `RetryState.epoch`.
    epoch: str
    items: list[BatchItem]

    def get_custom_id(self, index: int) -> str:
        return f"{self.token}-{index}"


@dataclass
class RetryState:
    """The failures of a unit's batches, and what they showed about the model."""

    #: The state is discarded when this changes, so that a resumed run gets all its retries again.
    epoch: str
    #: The token of the last batch whose failures are counted.
    last_token: str | None = None
    failure_counts: dict[str, int] = field(default_factory=dict)
    #: The last error of each request that is not sent again, by ledger key.
    errors: dict[str, str] = field(default_factory=dict)
    #: Consecutive batches without any reply.
    failed_batch_count: int = 0
    #: Why no more batches are submitted, if so.
    stop_reason: str | None = None
    #: The `max_tokens` to use after the provider rejected a higher one, by ledger key and for all requests.
    request_caps: dict[str, int] = field(default_factory=dict)
    model_cap: int | None = None
    max_request_count: int | None = None
    supports_schema: bool = True


@dataclass(frozen=True)
class BatchRecords:
    store: Store
    run_id: str
    unit: str

    def read_accounts(self) -> BudgetAccounts:
        return read_accounts(self.store, self.run_id)

    def reserve_batch(self, manifest: BatchManifest, cap: Amount) -> bool:
        """Record the intent to submit. Return False if the unit has an open batch or `cap` cannot cover this one."""
        held, is_reserved = sum((item.worst_case for item in manifest.items), Amount()), False

        def add_account(accounts: BudgetAccounts) -> None:
            nonlocal is_reserved
            if self.unit not in accounts.batches and cap.can_cover(accounts.committed + held):
                accounts.batches[self.unit] = BatchAccount(manifest.token, held, time.time())
            is_reserved = self.is_open(accounts, manifest.token)

        self._write_record(manifest.token, asdict(manifest))
        retry_store_write(partial(update_accounts, self.store, self.run_id, add_account))
        return is_reserved

    def store_batch_id(self, token: str, batch_id: str) -> None:
        def set_batch_id(accounts: BudgetAccounts) -> None:
            if self.is_open(accounts, token):
                accounts.batches[self.unit] = replace(accounts.batches[self.unit], batch_id=batch_id)

        retry_store_write(partial(update_accounts, self.store, self.run_id, set_batch_id))

    def settle_batch(self, manifest: BatchManifest, spent: Amount, lost: Amount, statistics: CallStatistics) -> None:
        """Replace the reservation with `spent`, of which `lost` is the worst case of calls with no result."""

        def close_account(accounts: BudgetAccounts) -> None:
            if self.is_open(accounts, manifest.token):
                del accounts.batches[self.unit]
                accounts.closed += spent
                accounts.lost += lost
                if statistics.calls:
                    key = manifest.model_key
                    accounts.models[key] = accounts.models.get(key, CallStatistics()) + statistics

        retry_store_write(partial(update_accounts, self.store, self.run_id, close_account))

    def is_open(self, accounts: BudgetAccounts, token: str) -> bool:
        return self.unit in accounts.batches and accounts.batches[self.unit].token == token

    def read_manifest(self, token: str) -> BatchManifest:
        key = self._get_key(token)
        fields = load_record(self.store.read_object(key), self.store.get_address(key))
        items = [BatchItem(**{**item, "worst_case": Amount(**item["worst_case"])}) for item in fields.pop("items")]
        return BatchManifest(**fields, items=items)

    def read_retry_state(self, epoch: str) -> RetryState:
        data = self.store.find_object(key := self._get_key("retries"))
        state = RetryState(**load_record(data, self.store.get_address(key))) if data else None
        return state if state and state.epoch == epoch else RetryState(epoch)

    def write_retry_state(self, state: RetryState) -> None:
        self._write_record("retries", asdict(state))

    def _write_record(self, name: str, fields: dict[str, Any]) -> None:
        retry_store_write(partial(self.store.write_object, self._get_key(name), dump_record(fields)))

    def _get_key(self, name: str) -> str:
        return get_work_key(self.run_id, f"batches/{self.unit}/{name}.json")
