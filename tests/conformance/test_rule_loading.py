"""Which rules are loaded: the real API server, operator and Prometheus against our prediction."""

import json

import pytest

from sandbox import processes
from sandbox.errors import SandboxError
from scrapeplan.rules.loading import selection
from tests.builders import inventory, manifest
from tests.conformance import exporters, objects
from tests.rules import validity
from tests.rules.worlds import rule_object

SUITE = "rules"
HOME, OTHER, OUTSIDE = "rules-home", "rules-other", "rules-outside"
IN_SUITE = {"matchLabels": {objects.SUITE: SUITE}}
ALL = {"ruleSelector": {}, "ruleNamespaceSelector": IN_SUITE}
FEATURES = ["promql-experimental-functions", "promql-duration-expr"]
SERVERS = {
    "all": ALL,
    "no-selector": {"ruleNamespaceSelector": IN_SUITE},
    "own-namespace": {"ruleSelector": {}},
    "by-label": ALL | {"ruleSelector": {"matchLabels": {"team": "a"}}},
    "two": ALL | {"version": "v2.55.1"},
    "experimental": ALL | {"enableFeatures": FEATURES},
    "enforcing": ALL | {"enforcedNamespaceLabel": "namespace"},
    "thanos": ALL | {"queryEndpoints": ["127.0.0.1:1"]},
    "old-thanos": ALL | {"queryEndpoints": ["127.0.0.1:1"], "version": "v0.37.0"},
}
RULES = [
    *(rule_object(*groups, name=name, namespace=OTHER) for name, groups in validity.VALID.items()),
    *(rule_object(*e, name=name, namespace=OTHER) for name, (e, _) in validity.INVALID.items()),
    rule_object(*validity.alert(), name="at-home", namespace=HOME),
    rule_object(*validity.alert(), name="labelled", namespace=OTHER, labels={"team": "a"}),
    rule_object(*validity.alert(), name="outside", namespace=OUTSIDE, labels={"team": "a"}),
]
NAMESPACES = [
    objects.suite_namespace(HOME, SUITE),
    objects.suite_namespace(OTHER, SUITE),
    objects.suite_namespace(OUTSIDE, "no-suite"),
]


def server(name):
    kind = "ThanosRuler" if "thanos" in name else "Prometheus"
    return manifest(objects.OPERATOR, kind, name, HOME, spec=SERVERS[name])


@pytest.fixture(scope="module")
def refused(shared_box):
    """The names of the PrometheusRules that the API server does not take."""
    shared_box.apply(NAMESPACES)
    found = set()
    for each in RULES:
        try:
            shared_box.apply([each])
        except SandboxError:
            found.add(each["metadata"]["name"])
    shared_box.apply([server(name) for name in SERVERS])
    yield found
    shared_box.kubectl("delete", "prometheuses,thanosrulers", "--all", f"--namespace={HOME}")


def rule_files(box, name):
    """The files that the operator writes for a server, by the name of their PrometheusRule."""
    prefix = "thanos-ruler" if "thanos" in name else "prometheus"
    command = ("get", "configmap", f"{prefix}-{name}-rulefiles-0", f"--namespace={HOME}")
    found = []

    def is_written():
        found.append(box.kubectl(*command, "--ignore-not-found", "--output=json"))
        return found[-1]

    assert processes.eventually(is_written)
    # A file is named NAMESPACE-NAME-UID.yaml.
    files = json.loads(found[-1]).get("data", {})
    return {"-".join(file.split("-")[2:-5]): text for file, text in files.items()}


def predicted(name):
    return selection.predict(inventory(*NAMESPACES, server(name), *RULES), has_every_server=True)


def rejected_by(who, name="all"):
    outcomes = predicted(name).outcomes.items()
    return {ref.name for ref, (each,) in outcomes if each.rejection and each.rejection.by == who}


def test_what_the_api_server_refuses(refused):
    assert rejected_by("the API server") == refused


@pytest.mark.parametrize("name", SERVERS)
@pytest.mark.usefixtures("refused")
def test_what_the_operator_writes(shared_box, name):
    written = {ref.name for ref in predicted(name).scopes} | rejected_by("Prometheus", name)
    assert written == set(rule_files(shared_box, name))


@pytest.mark.usefixtures("refused")
def test_what_prometheus_evaluates(shared_box):
    fatal = rejected_by("Prometheus")
    with processes.supervised() as supervisor:
        for name, text in rule_files(shared_box, "all").items():
            (supervisor.folder / f"{name}.{'fatal' if name in fatal else 'rules'}").write_text(text)
        for name in fatal:
            with pytest.raises(SandboxError, match="empty duration"):
                exporters.prometheus(supervisor, {"rule_files": ["*.rules", f"{name}.fatal"]})
        url = exporters.prometheus(supervisor, {"rule_files": ["*.rules"]})
        groups = exporters.get(url, "rules")["groups"]
    real = [
        (group["file"].rpartition("/")[2].removesuffix(".rules"), rule["name"])
        for group in groups
        for rule in group["rules"]
    ]
    ours = [(rule.resource.ref.name, rule.name) for rule, _ in predicted("all").loaded]
    assert sorted(ours) == sorted(real)
    assert len(real) == len(validity.VALID) + 2
