"""Processes for tests to kill. They are forked from one server, so the slow imports happen once."""

import os
import signal
import sys
from multiprocessing import get_context

_CONTEXT = get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("bayesmill.cli", "bayesmill.steps.evaluation.pipeline", "support.calls", "genai_prices", "boto3"),
        *("openai.resources.batches", "openai.resources.files", "anthropic.resources.messages"),
    ]
)


def create_process(function, *arguments, **options):
    """Return an unstarted process that calls a module-level function, with the current environment."""
    return _CONTEXT.Process(target=_call_function, args=(dict(os.environ), function, arguments, options))


def run_process(process):
    """Return the exit code."""
    process.start()
    process.join()
    return process.exitcode


def _call_function(environment, function, arguments, options):
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    function(*arguments, **options)


def run_command(arguments, fatal_method):
    """Run the command line, which kills itself on entry to the method `fatal_method` of `BatchRecords`, if any."""
    from bayesmill.cli import main
    from bayesmill.llm.batch.records import BatchRecords
    from bayesmill.steps.runs import batches

    batches.FIRST_POLL_SECONDS = 0
    setattr(BatchRecords, fatal_method, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    sys.argv = ["bayesmill", *arguments]
    main()
