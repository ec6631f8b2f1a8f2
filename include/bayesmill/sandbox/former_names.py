"""Library names that have since been renamed. Models learned them from older documentation, so scripts may use them."""

import sys
from importlib import import_module
from types import ModuleType

PYAGRUM_FORMER_NAME = "pyAgrum"
#: Maps each former class of `pgmpy.models` to its current name.
PGMPY_FORMER_NAMES = {
    "BayesianNetwork": "DiscreteBayesianNetwork",
    "BayesianModel": "DiscreteBayesianNetwork",
    "MarkovNetwork": "DiscreteMarkovNetwork",
    "MarkovModel": "DiscreteMarkovNetwork",
}


def install_former_names() -> None:
    """Patch the imported libraries. Call this only in the sandbox's server."""
    sys.modules[PYAGRUM_FORMER_NAME] = import_module("pyagrum")
    models = import_module("pgmpy.models")
    for former_name, current_name in PGMPY_FORMER_NAMES.items():
        # Each class also had a submodule of the same name.
        submodule = ModuleType(f"{models.__name__}.{former_name}")
        sys.modules[submodule.__name__] = submodule
        for module in (models, submodule):
            setattr(module, former_name, getattr(models, current_name))
        models.__all__.append(former_name)
