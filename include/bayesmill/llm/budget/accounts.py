"""The budget accounts of a run: one record of what each worker has spent and leased."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from bayesmill.llm.spec import Budget
from bayesmill.store.base import Store
from bayesmill.store.ledger import NANOS_PER_USD, Amount
from bayesmill.store.lock import Heartbeat
from bayesmill.store.runs import dump_record, get_work_key, load_record

_UNLIMITED = 2**62


@dataclass(frozen=True)
class WorkerAccount(Heartbeat):
    """One process's account for one unit of work. If the process dies, `held` counts as spent."""

    #: The name of the unit.
    ledger: str
    spent: Amount
    held: Amount


@dataclass(frozen=True)
class BatchAccount:
    """The reservation of an open batch. It is written before the batch is submitted, and outlives every process."""

    #: A random string that identifies the batch at the provider while `batch_id` is unknown.
    token: str
    held: Amount
    #: The Unix time of the reservation.
    created_at: float
    batch_id: str | None = None


@dataclass(frozen=True, slots=True)
class CallStatistics:
    """Totals and maxima over the billed calls to one model."""

    calls: int = 0
    nanos: int = 0
    max_nanos: int = 0
    max_output_tokens: int = 0
    #: Calls that cost more than was reserved, or wrote past their `max_tokens`.
    overrun_count: int = 0

    def __add__(self, other: CallStatistics) -> CallStatistics:
        return CallStatistics(
            self.calls + other.calls,
            self.nanos + other.nanos,
            max(self.max_nanos, other.max_nanos),
            max(self.max_output_tokens, other.max_output_tokens),
            self.overrun_count + other.overrun_count,
        )


@dataclass
class BudgetAccounts:
    #: Spent by workers that have released their lease.
    closed: Amount = field(default_factory=Amount)
    workers: dict[str, WorkerAccount] = field(default_factory=dict)
    #: The part of `closed` that is the worst case of calls with no reply.
    lost: Amount = field(default_factory=Amount)
    models: dict[str, CallStatistics] = field(default_factory=dict)
    #: By unit of work, so a unit has at most one open batch.
    batches: dict[str, BatchAccount] = field(default_factory=dict)

    @property
    def in_doubt(self) -> Amount:
        """The amount that the budget counts, but that the endpoint may not have billed."""
        return sum((worker.held for worker in self.workers.values() if not worker.is_alive), self.lost)

    @property
    def leased(self) -> Amount:
        """The amount that live workers hold."""
        return sum((worker.held for worker in self.workers.values() if worker.is_alive), Amount())

    @property
    def spent(self) -> Amount:
        return sum((worker.spent for worker in self.workers.values()), self.closed)

    @property
    def committed(self) -> Amount:
        """An upper bound on the run's spending."""
        return sum((batch.held for batch in self.batches.values()), self._committed_without_batches)

    @property
    def _committed_without_batches(self) -> Amount:
        return sum((worker.held for worker in self.workers.values()), self.spent)

    def get_lost_amount(self, paid: Amount) -> Amount:
        """Return what is counted but neither in the ledger's total, `paid`, nor in an open batch.

        It is exact only while no worker is running.
        """
        counted = self._committed_without_batches
        return counted - paid if counted.calls > paid.calls else Amount()


def get_budget_cap(budget: Budget | None) -> Amount:
    calls, usd = (budget.calls, budget.usd) if budget else (None, None)
    return Amount(_UNLIMITED if calls is None else calls, _UNLIMITED if usd is None else round(usd * NANOS_PER_USD))


def read_accounts(store: Store, run_id: str) -> BudgetAccounts:
    key = get_work_key(run_id, "accounts.json")
    return _parse_accounts(store.find_object(key), store.get_address(key))


def update_accounts(store: Store, run_id: str, change: Callable[[BudgetAccounts], None]) -> None:
    """Apply `change` to the accounts atomically. It may run more than once."""
    key = get_work_key(run_id, "accounts.json")

    def rewrite_record(data: bytes | None) -> bytes:
        change(accounts := _parse_accounts(data, store.get_address(key)))
        return dump_record(asdict(accounts))

    store.update_object(key, rewrite_record)


def _parse_accounts(data: bytes | None, address: str) -> BudgetAccounts:
    def parse_worker(fields: dict[str, Any]) -> WorkerAccount:
        return WorkerAccount(**{**fields, "spent": Amount(**fields["spent"]), "held": Amount(**fields["held"])})

    if data is None:
        return BudgetAccounts()
    record = load_record(data, address)
    return BudgetAccounts(
        Amount(**record["closed"]),
        {name: parse_worker(fields) for name, fields in record["workers"].items()},
        Amount(**record.get("lost", {})),
        {name: CallStatistics(**fields) for name, fields in record.get("models", {}).items()},
        {
            unit: BatchAccount(**{**fields, "held": Amount(**fields["held"])})
            for unit, fields in record.get("batches", {}).items()
        },
    )
