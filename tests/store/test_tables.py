import io
import threading

import bayesmill
from bayesmill.store.open import open_store
from bayesmill.store.tables import read_table
from support.suites import build_suite


def test_a_table_is_read_on_no_arrow_thread(tmp_path, monkeypatch):
    """An Arrow thread that holds a Python buffer hangs the process if Python exits first."""
    bayesmill.evaluate(build_suite(["baseline/exact"]), tmp_path)
    store, threads = open_store(tmp_path), set()

    class RecordingFile(io.BytesIO):
        def read(self, *arguments):
            threads.add(threading.current_thread())
            return super().read(*arguments)

    monkeypatch.setattr(store, "open_reader", lambda key: RecordingFile((tmp_path / key).read_bytes()))
    assert len(read_table(store, "results")) == 1
    # Python names a thread that it did not start "Dummy-N".
    assert threads and not any(thread.name.startswith("Dummy") for thread in threads)
