import pytest

from autoscaler.conformance import ProviderSuite


class TestExternalGrpc(ProviderSuite):
    @pytest.fixture(params=[{"old": True}, {"secure": True}], ids=["old-plaintext", "new-mutual-tls"])
    def harness(self, serve, request):
        return serve(**request.param)
