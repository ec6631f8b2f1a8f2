"""The signal that a step cannot finish until a batch ends. DAG parsing imports this module."""

from bayesmill.errors import Error


class BatchPendingError(Error):
    """A step needs the results of a batch that has not ended. The step must be run again later."""

    retryable = True
