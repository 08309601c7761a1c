"""`--context` and `--kubeconfig`. Only the chosen cluster refuses this token, and says so."""

import pytest

from tests.builders import rows, scrapeplan
from tests.sources.cluster import network
from tests.sources.cluster.kubeconfigs import Case, config

CHOSEN = config({"token": "echo"}, name="chosen")


@pytest.fixture
def servers(tmp_path, monkeypatch):
    with network.started(tmp_path) as running:
        files = {"config": config(), "2config": CHOSEN, "apart": CHOSEN}
        Case(files).lay_out(tmp_path, running.ports, monkeypatch)
        yield running


@rows(
    ("command", "flags"),
    check=(["check"], ["--context", "chosen"]),
    targets=(["targets", "--cluster"], ["--kubeconfig", "apart"]),
    diff=(["diff"], ["--kubeconfig", "apart", "--context", "chosen"]),
    watching=(["resolve", "kubernetes:///a.b:1", "--watch"], ["--context", "chosen"]),
    init=(["init", "new"], ["--context", "chosen"]),
)
def test_the_chosen_cluster_is_read(servers, capsys, command, flags):
    code, _, said = scrapeplan(capsys, *command, *flags)
    assert (code, "403" in said, servers.seen["authorization"]) == (4, True, "Bearer echo")


@rows(
    ("flags", "words"),
    with_a_stack=(["-s", "dev", "--context", "chosen"], "do not go with -s"),
    empty=(["--context", ""], "is empty"),
)
def test_what_could_read_the_wrong_cluster_is_refused(servers, capsys, flags, words):
    code, _, said = scrapeplan(capsys, "check", *flags)
    assert (code, words in said, servers.seen) == (2, True, {})
