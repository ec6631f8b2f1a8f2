"""A small adaptive suite, and simulated models that answer its questions."""

from functools import partial

from benchmarks import simulated_solver
from support.suites import build_suite

#: The multiplications at which each model's accuracy is one half.
CAPACITIES = {"weak": 15, "strong": 60}
SimulatedSolver = partial(simulated_solver.SimulatedSolver, capacities=CAPACITIES)


def build_adaptive_suite(models=("fake/weak", "fake/strong"), **overrides):
    defaults = {
        "backend": "elimination",
        "adaptive": {"max_questions": 48, "max_multiplications": 256},
        "networks": [{"generate": {"nodes": 5}}],
    }
    return build_suite(models, **defaults | overrides)
