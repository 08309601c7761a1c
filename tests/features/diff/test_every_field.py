"""Changes or deletes each field of a healthy set-up. `SEEDS` tries other replacement values."""

import copy
import os
import random
from collections import Counter
from pathlib import Path

import pytest
import yaml

from scrapeplan.errors import InputError
from scrapeplan.features.diff import comparison
from scrapeplan.features.diff.accounting import remainder
from scrapeplan.features.diff.accounting.scrape_path import Role, ScrapePath
from scrapeplan.inventory.resources import Origin, dotted
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from scrapeplan.sources import manifests
from scrapeplan.sources.revisions import Revision, Revisions

HEALTHY = list(yaml.safe_load_all(Path(__file__).with_name("healthy.yaml").read_text()))
SETTINGS = Settings.model_validate({"sources": [{"path": "healthy.yaml"}]})
ORIGIN = Origin("healthy.yaml", lambda _: 1)
# The fields of healthy.yaml in which some edit costs no target and no page, by kind.
HARMLESS = {
    "Alertmanager": "spec.replicas",
    "Certificate": "spec.renewBefore",
    # The operator's pod labels and log level are among these, and a selector that is emptied.
    "Deployment": """
        metadata.namespace metadata.labels.helm.sh/chart spec.replicas spec.selector.matchLabels.app
        spec.template.metadata.labels.app spec.template.spec.containers.name
        spec.template.spec.containers.image spec.template.spec.containers.args
        spec.template.spec.containers.env.name spec.template.spec.containers.env.value
        spec.template.spec.containers.resources.requests.memory
    """,
    "ExternalSecret": "spec.refreshInterval",
    # A policy that is gone, or that is wider than before, closes nothing.
    "NetworkPolicy": """
        object metadata.namespace spec.podSelector.matchLabels.app spec.ingress.ports.port
        spec.ingress.from.namespaceSelector
    """,
    # The one route takes every alert to the pager, whatever its labels are.
    "Prometheus": "spec.retention spec.externalLabels.cluster",
    "PrometheusRule": """
        object metadata.namespace spec.groups.name spec.groups.rules.alert spec.groups.rules.for
        spec.groups.rules.annotations.summary spec.groups.rules.labels.severity
    """,
    "Service": "spec.ports.port spec.ports.targetPort",
    "ServiceMonitor": "spec.sampleLimit spec.selector.matchLabels.app spec.endpoints.interval",
}


def revision(bodies):
    found = manifests.inventory_of([(body, ORIGIN) for body in bodies], "default")
    return Revision(Inputs(SETTINGS, found))


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, step))
    else:
        yield path, value


def edits(chance):
    """Yields each object's index with a path and the edited object, or None if it is deleted."""
    for i, body in enumerate(HEALTHY):
        yield i, (), None
        for path, value in leaves(body):
            if path[0] in ("apiVersion", "kind") or path == ("metadata", "name"):
                continue
            holder = edited = copy.deepcopy(body)
            for step in path[:-1]:
                holder = holder[step]
            if chance.random() < 0.5 or isinstance(value, dict | list):
                del holder[path[-1]]
            elif isinstance(value, bool):
                holder[path[-1]] = not value
            else:
                holder[path[-1]] = value + (chance.randint(1, 9) if type(value) is int else "x")
            yield i, path, edited


def judged(base, bodies, monkeypatch):
    """Returns how `diff` disposes of an edit: by the report's verdict, or by rows of the table."""
    compared = []
    real = remainder.of
    with monkeypatch.context() as patch:
        patch.setattr(remainder, "of", lambda *sides: compared.append(sides) or real(*sides))
        try:
            report = comparison.compare(Revisions(revision(bodies), base))
        except InputError:
            return "harm", []
    if report.is_blocked or report.targets("lost") or report.blind_alerts or report.new_findings:
        return "harm", []
    if report.unknown:
        return "unknown", []
    ((before, after, effects),) = compared
    scrapes = ScrapePath(before, after)
    accounts = [
        (role, account)
        for change in remainder.changed_objects(scrapes, effects)
        for role in [scrapes.role(change)]
        for account in remainder.accounts(change, role, scrapes)
    ]
    return "row", accounts


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "1"))))
def test_each_edit_is_a_loss_or_unknown_or_has_a_row(seed, monkeypatch):
    base, counts, green = revision(HEALTHY), Counter(), set()
    untouched = comparison.compare(Revisions(revision(HEALTHY), base))
    assert (untouched.verdict, untouched.older_findings) == ("no changes", ())
    for i, path, edited in edits(random.Random(seed)):
        bodies = [*HEALTHY[:i], *filter(None, [edited]), *HEALTHY[i + 1 :]]
        outcome, accounts = judged(base, bodies, monkeypatch)
        counts[outcome] += 1
        name = ".".join(step for step in path if isinstance(step, str)) or "object"
        if outcome == "row":
            where = f"{HEALTHY[i]['kind']} {dotted(path)}"
            assert all(account.row.reason and not account.doubt for _, account in accounts), where
            assert Role.OFF_PATH not in dict(accounts), where
            green.add((HEALTHY[i]["kind"], name))
    print(dict(counts))
    # The table must not be its own judge, so the harmless fields are listed here once more.
    assert sorted(e for e in green if e[1] not in HARMLESS.get(e[0], "").split()) == []
