import ssl

import pytest

from scrapeplan.errors import RemoteError
from scrapeplan.sources.prometheus.client import Prometheus
from tests.builders import rows
from tests.sources.cluster import network


@pytest.fixture
def strict_defaults(monkeypatch):
    """Gives any Python the defaults of 3.13, which refuse every certificate of `network`."""
    usual = ssl.create_default_context

    def strict(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


# The server stands in for a cluster, so it is not taken for Prometheus once TLS has worked.
@rows(
    ("authority", "host", "words"),
    without_key_identifiers=(network.ROOT, "127.0.0.1", "did not answer as Prometheus does"),
    an_intermediate=(network.INTERMEDIATE, "127.0.0.1", "did not answer as Prometheus does"),
    another_authority=(network.STRANGER, "127.0.0.1", "certificate verify failed"),
    another_name=(network.ROOT, "localhost", "mismatch|match"),
)
@pytest.mark.usefixtures("strict_defaults")
def test_certificates_are_verified_as_a_clusters_are(tmp_path, authority, host, words):
    (ca_file := tmp_path / "ca.pem").write_bytes(authority.certificate_pem)
    with network.started(tmp_path) as servers, pytest.raises(RemoteError, match=words):
        Prometheus(f"https://{host}:{servers.ports['api']}", None, ca_file).targets()
