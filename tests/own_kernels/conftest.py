import pytest


@pytest.fixture
def failed_checks(musa):
    from musabridge.backend import _C

    yield
    _C.forget_failed_checks()


@pytest.fixture
def launches(musa, monkeypatch):
    """The names of the kernels that have been launched."""
    from musabridge.kernels import launching

    names, original = [], launching._function

    def noting(family, name):
        names.append(f"{family.name}.{name}")
        return original(family, name)

    monkeypatch.setattr(launching, "_function", noting)
    return names
