import contextlib

import pytest

from autoscaler.client.limiter import Limiter
from tests.providers.aws.account import Account, Moto, environment


@pytest.fixture(scope="session")
def moto(no_ambient_credentials, tmp_path_factory):
    with Moto(tmp_path_factory.mktemp("moto")) as made:
        yield made


@pytest.fixture
def account(moto, monkeypatch):
    with contextlib.closing(Account(moto)) as made:
        for name, value in environment(made.url).items():
            monkeypatch.setenv(name, value)
        yield made


@pytest.fixture(autouse=True)
def patient_listings(monkeypatch):
    """On a busy machine moto can be slow enough for a listing to go on without its answer."""
    monkeypatch.setattr("providers.aws.node_templates.EKS_FIRST_TIMEOUT", 60)


@pytest.fixture
def limiter():
    return Limiter()


@pytest.fixture
def provider(account, limiter):
    """Not started: a test lists when it wants to, and so can count calls."""
    with contextlib.closing(account.create(limiter, lambda: None)) as made:
        yield made
