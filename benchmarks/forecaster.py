"""Simulates a language model that forecasts shares, for the scripted endpoint."""

import json
import zlib

import numpy as np
from scipy.special import softmax


def forecast_shares(body: dict, first_position_bias: float = 0.0) -> str:
    """Each line of the profile adds a hashed offset to each logit. `first_position_bias` is added to the first."""
    description, _, listing = body["messages"][-1]["content"].rpartition("\n\nAnswers:\n")
    options, (question, *lines) = [line[2:] for line in listing.splitlines()], description.splitlines()
    logits = [
        sum(zlib.crc32(f"{option}{line}{question}".encode()) % 101 - 50 for line in lines) / 100 for option in options
    ]
    shares = softmax(1.5 * np.tanh(np.array(logits) / 1.5) + first_position_bias * (np.arange(len(options)) == 0))
    return json.dumps(dict(zip(options, shares.round(2).tolist(), strict=True)))
