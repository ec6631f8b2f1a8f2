import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
os.environ.pop("BAYESMILL_STORE", None)
# A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["support.s3"]


@pytest.fixture(scope="session")
def shared():
    """The directory of public test data that sits beside some checkouts."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "networks").is_dir():
        pytest.skip("the public test data in ../shared is absent")
    return directory
