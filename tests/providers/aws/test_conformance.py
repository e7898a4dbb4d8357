import pytest

from autoscaler.conformance import ProviderSuite


class TestAws(ProviderSuite):
    @pytest.fixture
    def harness(self, account):
        return account
