import pytest


@pytest.fixture
def skip_net_validation(monkeypatch):
    """Omit the probe passes, for nets that script their votes or count their calls."""
    monkeypatch.setattr("pytest_rcti.certify.sampling.Sampler.validate_net", lambda *_: None)
