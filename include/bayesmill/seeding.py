"""Hashes and random generators that depend only on their arguments, never on execution order."""

from hashlib import sha256
from typing import TYPE_CHECKING

import orjson

if TYPE_CHECKING:
    import numpy as np


def hash_value(value: object) -> str:
    """Return the SHA-256 hex digest of the canonical JSON of `value`."""
    return sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY)).hexdigest()


def derive_seed(seed: int, *key: str | int) -> int:
    """Return a 63-bit seed for the unit of work that `key` identifies."""
    return int(hash_value([str(seed), *key])[:16], 16) >> 1


def create_rng(seed: int, *key: str | int) -> np.random.Generator:
    """Return the random generator for the unit of work that `key` identifies."""
    import numpy as np

    return np.random.default_rng(derive_seed(seed, *key))
