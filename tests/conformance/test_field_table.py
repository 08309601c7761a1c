"""The table of fields against the schemas of the operator's CRDs."""

import json
from functools import cache

import pytest

from sandbox import tools
from scrapeplan.features.diff.accounting import remainder, table
from scrapeplan.features.diff.accounting.changes import ChangedObject
from scrapeplan.features.diff.accounting.scrape_path import Role, ScrapePath
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory.resources import Ref, Resource, dotted
from scrapeplan.pipeline.analysis import analyse
from scrapeplan.plan.records import Plan
from tests.features.diff.test_every_field import HEALTHY, revision

ROLES = {
    **dict.fromkeys(("PodMonitor", "Probe", "ScrapeConfig", "ServiceMonitor"), Role.MONITOR),
    **dict.fromkeys(("Prometheus", "PrometheusAgent", "ThanosRuler"), Role.SERVER),
    "Alertmanager": Role.ALERTMANAGER,
    "AlertmanagerConfig": Role.UNMODELLED_MONITORING,
    "PrometheusRule": Role.RULE,
}


@cache
def schemas():
    definitions = (crd["spec"] for crd in json.loads(tools.operator_crds().read_text()))
    return {
        crd["names"]["kind"]: crd["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
        for crd in definitions
    }


def paths(schema, path=("spec",)):
    if "items" in schema:
        yield from paths(schema["items"], (*path, 0))
    elif "properties" in schema:
        for name, inner in schema["properties"].items():
            yield from paths(inner, (*path, name))
    else:
        yield path


def with_only(kind, path, value):
    for step in reversed(path):
        value = [value] if step == 0 else {step: value}
    return Resource(Ref(kind, "shop", "a"), value)


def test_every_kind_of_the_operator_has_a_role():
    assert schemas().keys() == ROLES.keys()


@pytest.mark.parametrize("kind", ROLES)
def test_a_field_in_neither_column_is_unknown(kind):
    base = revision(HEALTHY)
    side = Side(base, Plan("a"), analyse(base.inputs, None))
    scrapes, role = ScrapePath(side, side), ROLES[kind]
    unlisted = [path for path in paths(schemas()[kind]) if table.row_of(role, path) is None]
    green = []
    for path in (*unlisted, ("spec", "ofALaterRelease")):
        change = ChangedObject(with_only(kind, path, "a"), with_only(kind, path, "b"))
        accounts = {(a.path, bool(a.doubt)) for a in remainder.accounts(change, role, scrapes)}
        green += [dotted(path)] if accounts != {(path, True)} else []
    assert green == []


@pytest.mark.parametrize("role", [Role.MONITOR, Role.SERVER, Role.RULE])
def test_no_row_names_a_field_that_does_not_exist(role):
    """A row must match a field of some CRD. The rows are shared with other scrapers' spellings."""
    fields = (path for kind in ROLES if ROLES[kind] is role for path in paths(schemas()[kind]))
    matched = {row.reason for path in fields if (row := table.row_of(role, path))}
    rows = (row for row in table.TABLE[role].rows if row.fields[0].startswith("spec."))
    whole_items = {row.reason for row in table.TABLE[role].rows if row.fields[0].endswith("[]")}
    assert {row.reason for row in rows} - matched - whole_items == set()


@pytest.mark.parametrize("kind", ["Prometheus", "PrometheusAgent", "ThanosRuler"])
def test_no_report_shows_a_servers_credentials(kind):
    shown = (
        p for p in paths(schemas()[kind]) if (r := table.row_of(Role.SERVER, p)) and r.is_shown
    )
    holders = {"remoteWrite", "remoteRead", "containers", "apiserverConfig", "alerting", "thanos"}
    assert [dotted(path) for path in shown if path[1] in holders] == []
