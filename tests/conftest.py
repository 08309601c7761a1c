import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from sandbox import network

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure(config):
    """Tests name made-up hosts, and scrapeplan fetches by default, so none may leave loopback."""
    stack = ExitStack()
    stack.enter_context(network.loopback_only())
    config.add_cleanup(stack.close)


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch):
    """No test may reach the cluster or the Pulumi backend of whoever runs it."""
    for name in os.environ:
        if name.startswith(("KUBERNETES_", "PULUMI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
