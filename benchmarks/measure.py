"""The result type and the timer of the benchmarks."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    workload: str
    #: The implementation or limit that `value` is compared with.
    baseline: str
    value: float
    #: None if the measurement has no target.
    target: float | None
    unit: str = "×"
    higher_is_better: bool = True
    #: The raw measurements from which `value` is derived.
    detail: str = ""

    @property
    def is_target_met(self) -> bool | None:
        if self.target is None:
            return None
        return self.value >= self.target if self.higher_is_better else self.value <= self.target


def measure_min_time(
    function: Callable[[], object], repeat_count: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    durations = []
    for _ in range(repeat_count):
        start = clock()
        function()
        durations.append(clock() - start)
    return min(durations)
