import pytest

from bayesmill.inference.sampling import forward, posterior
from bayesmill.inference.sampling.backward import build_exact_program


@pytest.fixture
def no_elimination(monkeypatch):
    """Forces importance sampling on networks that are small enough to enumerate."""

    def build_unless_hidden(model, *arguments):
        return None if model.hidden else build_exact_program(model, *arguments)

    for module in (forward, posterior):
        monkeypatch.setattr(module, "build_exact_program", build_unless_hidden)


@pytest.fixture
def trained_proposal(no_elimination, monkeypatch):
    """Forces `train_proposal`, also where the particle kernel or likelihood weighting would do."""
    monkeypatch.setattr(posterior, "build_particle_sampler", lambda *_: None)
    monkeypatch.setattr(forward, "build_untrained_sampler", lambda *_: None)


@pytest.fixture(params=["backward sampling", "no_elimination", "trained_proposal"])
def each_method(request):
    if request.param != "backward sampling":
        request.getfixturevalue(request.param)
