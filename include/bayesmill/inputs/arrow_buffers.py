"""Hands bytes to Arrow's multithreaded readers."""

import pyarrow as pa


def open_arrow_reader(data: bytes) -> pa.BufferReader:
    """Return a reader over a copy of `data` that Arrow owns.

    Releasing a Python buffer takes the GIL. If an Arrow thread does so while the interpreter exits, the process hangs.
    """
    buffer = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(buffer).write(data)
    return pa.BufferReader(buffer)
