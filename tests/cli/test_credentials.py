"""No report shows a credential that is written into a monitor."""

from pathlib import Path

import pytest

from scrapeplan.reports.credentials import hidden
from tests.builders import deployment, manifest, probe, rows, service, service_monitor
from tests.features.diff.test_diff_command import (  # noqa: F401
    commit,
    configure,
    repository,
    scrapeplan,
    write,
)


def monitors(secret):
    rule = {"targetLabel": "__param_api_key", "replacement": f"{secret}-rule"}
    endpoint = {"port": "metrics", "params": {"token": [secret]}, "relabelings": [rule]}
    hosts = [f"https://al:{secret}@nas/x?a=b&key={secret}", f"al:{secret}@db:3306"]
    static = {"staticConfigs": [{"targets": ["db:9187"]}], "proxyUrl": f"http://al:{secret}@proxy"}
    return [
        service_monitor(endpoints=[endpoint]),
        probe(staticConfig={"static": hosts}),
        manifest("monitoring.coreos.com/v1alpha1", "ScrapeConfig", "web", spec=static),
    ]


@pytest.fixture
def rotated(repository):  # noqa: F811
    Path("apps/monitor.yaml").unlink()
    write("apps/deploy.yaml", deployment(), service())
    write("monitors/all.yaml", *monitors("hunter2"))
    configure(sources=[{"path": "apps"}, {"path": "monitors", "manage": True}])
    commit()
    write("monitors/all.yaml", *monitors("hunter3"))


@rows(
    "command, shown",
    diff=("diff --base main", 'spec.proxyUrl: "http://HIDDEN@proxy" -> "http://HIDDEN@proxy"'),
    diff_counts=("diff --base main", "Targets -2 +2 ~1"),
    diff_json=("diff --base main -o json", "token=HIDDEN"),
    diff_markdown=("diff --base main -o markdown", "HIDDEN"),
    diff_github=("diff --base main -o github", "HIDDEN"),
    targets=("targets -o wide", "instance=https://HIDDEN@nas/x?a=b&key=HIDDEN"),
    targets_json=("targets -o json", "target=HIDDEN%40db%3A3306"),
    explain=("explain smon/shop/web --relabelings", '__param_token="HIDDEN"'),
    explain_json=("explain probe/shop/web --relabelings -o json", "HIDDEN@db:3306"),
)
def test_a_command(rotated, capsys, command, shown):
    _, out, err = scrapeplan(capsys, *command.split(), "-s", "dev")
    assert shown in out
    assert "hunter" not in out + err


@rows(
    "text, expected",
    a_url=('Get "http://a/m?token=t": refused', 'Get "http://a/m?token=HIDDEN": refused'),
    an_image=("nginx:1.2@sha256:ab and oci://ghcr.io/a/b@sha256:ab", None),
    a_profile=("https://social.example/@shop", None),
    a_selector=("has key=value", None),
)
def test_prose(text, expected):
    assert hidden(text) == (expected or text)
