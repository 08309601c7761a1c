import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch):
    """No test may reach the cluster or the Pulumi backend of whoever runs it."""
    for name in os.environ:
        if name.startswith(("KUBERNETES_", "PULUMI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
