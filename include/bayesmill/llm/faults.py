"""The error that a provider raises for a failed call."""

from typing import Literal

from bayesmill.errors import Error
from bayesmill.llm.messages import Reply

FaultKind = Literal["transient", "rate_limit", "request", "unsupported", "fatal"]


class Fault(Error):
    """Raised by a provider in place of a reply. It is never stored, so a resumed run repeats the call.

    Parameters
    ----------
    message : str
        The cause, and what the user should change.
    kind : {"transient", "rate_limit", "request", "unsupported", "fatal"}
        "transient" and "rate_limit" are retried with backoff. "request" fails this request only. "unsupported" does
        too, and does not count toward the consecutive failures that stop a model. "fatal" stops the model.
    retry_after : float, optional
        Seconds for which every call to the model waits.
    billed_usage : Reply, optional
        The token counts and cost that the server reported with the error.
    may_be_billed : bool
        Whether the cost is unknown, so that the budget must count the call's worst case.

    Examples
    --------
    >>> Fault("The server is busy.").retryable, Fault("Invalid API key.", "fatal").retryable
    (True, False)
    """

    is_resumable = True

    def __init__(
        self,
        message: str,
        kind: FaultKind = "transient",
        *,
        retry_after: float | None = None,
        billed_usage: Reply | None = None,
        may_be_billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind, self.retry_after = kind, retry_after
        self.billed_usage, self.may_be_billed = billed_usage, may_be_billed
        self.retryable = kind in ("transient", "rate_limit")
