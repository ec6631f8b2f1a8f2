import ast
import inspect
import pickle
import re

import pandas as pd
import pytest

import bayesmill


@pytest.mark.parametrize("name", bayesmill.__all__)
def test_every_public_name_loads_and_can_go_to_another_process(name):
    assert pickle.loads(pickle.dumps(getattr(bayesmill, name))) is getattr(bayesmill, name)


def test_a_path_in_place_of_a_network_says_how_to_load_it():
    with pytest.raises(bayesmill.InputError, match=r"query takes a network first, not a str.*bayesmill\.load"):
        bayesmill.query("asia.bif", "lung")


def test_observations_may_be_a_row_of_a_frame_but_not_text():
    asia = bayesmill.load("asia")
    assert bayesmill.query(asia, "lung", pd.Series({"smoke": "yes"})).probability[0] == pytest.approx(0.1)
    with pytest.raises(bayesmill.InputError, match="mapping from variable to state"):
        bayesmill.query(network=asia, targets="lung", given="smoke=yes")


@pytest.mark.parametrize("name", [name for name in bayesmill.__all__ if name.islower()])
def test_a_public_function_documents_each_parameter_and_has_an_example(name):
    function = getattr(bayesmill, name)
    documented = re.findall(r"\w+", " ".join(re.findall(r"^([\w, *]+?)(?: :.*)?$", inspect.getdoc(function), re.M)))
    # Also evaluates the annotations, as `help` does.
    assert set(inspect.signature(function).parameters) <= set(documented)
    assert ">>> " in function.__doc__


def test_type_checkers_see_the_definition_of_every_public_name():
    tree = ast.parse(inspect.getsource(bayesmill))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: node.module for node in imports for alias in node.names}
    for name in bayesmill.__all__:
        assert modules[name] == inspect.unwrap(getattr(bayesmill, name)).__module__
