"""The resource limits of one script."""

from pydantic import Field

from bayesmill.inputs.specs import BaseSpec


class SandboxLimits(BaseSpec):
    seconds: int = Field(default=20, ge=1, le=3600)
    """CPU time, so that machine load does not fail a script. The wall-clock limit is three times this."""
    memory_mb: int = Field(default=2048, ge=64)
    """In addition to the memory of the preloaded libraries."""
    output_bytes: int = Field(default=2**20, ge=1024, le=2**26)
    """For each of standard output, standard error and the script's scratch files."""
