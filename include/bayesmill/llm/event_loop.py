"""Runs a coroutine from synchronous code."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any


def run_async[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but also usable where a loop is already running, as in a notebook.

    SIGINT and SIGTERM cancel `coroutine`, and take effect once it has cleaned up. A second SIGINT cancels the cleanup.
    """
    is_nested = _is_loop_running()
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine, context=copy_context())

    async def wait_for_task() -> T:
        return await task

    def run_loop() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(wait_for_task())

    def cancel_task() -> None:
        with suppress(RuntimeError):  # The loop has just closed.
            loop.call_soon_threadsafe(task.cancel)

    with _defer_signals(cancel_task):
        if not is_nested:
            return run_loop()
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(run_loop).result()
            except KeyboardInterrupt:
                # Otherwise the thread would keep sending paid calls after the interrupt.
                cancel_task()
                raise


@contextmanager
def _defer_signals(cancel_task: Callable[[], None]) -> Iterator[None]:
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        # Supervisors repeat SIGTERM, and follow it with SIGKILL when they stop waiting.
        if received_signals and signal_number == signal.SIGTERM:
            return
        received_signals.append(signal_number)
        if len(received_signals) > 2:
            raise KeyboardInterrupt
        cancel_task()

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        int(signal_number): signal.signal(signal_number, handle_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and signal.getsignal(signal_number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    except asyncio.CancelledError:
        if not received_signals:
            raise
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
    if received_signals:
        if callable(handler := previous_handlers[received_signals[0]]):
            handler(received_signals[0], None)
        # Airflow's SIGTERM handler returns, and the cancelled work has no result.
        raise KeyboardInterrupt if received_signals[0] == signal.SIGINT else SystemExit(128 + received_signals[0])


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
