import json
from types import SimpleNamespace

from pulumi_policy import ResourceValidationArgs
from pulumi_policy.proxy import UNKNOWN_STRING_VALUE as UNKNOWN
from pulumi_policy.proxy import UnknownValueError, unknown_checking_proxy

from scrapeplan.components import policy_pack
from scrapeplan.policy.config import AS_FOUND, Policies
from tests.builders import rows

TOKEN = "kubernetes:monitoring.coreos.com/v1:ServiceMonitor"
OURS = "scrapeplan:index:StackMonitors$"
FAST = {"endpoints": [{"interval": "1s"}]}


def verdicts(spec, namespace="shop", token=TOKEN, parent="", ignored=(), config=None):
    """The policies that object, and with a `?` those that cannot tell yet."""
    spec = {"sampleLimit": 10.0} | spec if isinstance(spec, dict) else spec
    props = unknown_checking_proxy({"metadata": {"namespace": namespace}, "spec": spec})
    urn, options = f"urn:pulumi:s::p::{parent}{token}::web", SimpleNamespace(ignore_changes=ignored)
    found = []
    for policy in policy_pack.pack_policies(Policies(enforcement="mandatory")):
        given = (config or {}).get(policy.name)
        args = ResourceValidationArgs(token, props, urn, "web", options, None, given)
        try:
            policy.validate(args, lambda *_, name=policy.name: found.append(name))
        except UnknownValueError:
            found.append(f"{policy.name}?")
    return found


@rows(
    ("spec", "more", "expected"),
    compliant=({}, {}, []),
    violating=(FAST, {}, ["min-interval"]),
    namesake=(FAST, {"token": "kubernetes:example.com/v1:ServiceMonitor"}, []),
    other_provider=(FAST, {"token": "pulumi:providers:kubernetes"}, []),
    patch=({"sampleLimit": None}, {"token": f"{TOKEN}Patch"}, []),
    held=(FAST, {"parent": OURS, "ignored": [AS_FOUND]}, ["held"]),
    ours_but_not_held=(FAST, {"parent": OURS}, ["min-interval"]),
    marked_but_not_ours=(FAST, {"ignored": [AS_FOUND]}, ["min-interval"]),
    unknown_is_not_absent=({"sampleLimit": UNKNOWN}, {}, ["sample-limit?"]),
    unknown_excuses_nothing_else=(
        {"endpoints": [{"interval": UNKNOWN}, {"interval": "1s"}]},
        {},
        ["min-interval", "min-interval?"],
    ),
    unknown_that_no_rule_reads=({"selector": UNKNOWN}, {}, []),
    unknown_spec=(
        UNKNOWN,
        {},
        [
            "file-credentials?",
            "min-interval?",
            "required-labels?",
            "same-namespace?",
            "sample-limit?",
            "verified-tls?",
        ],
    ),
    unknown_namespace=({"namespaceSelector": {"matchNames": ["a"]}}, {"namespace": UNKNOWN}, []),
    configured=(FAST, {"config": {"min-interval": {"minInterval": "1s"}}}, []),
    configured_number=({}, {"config": {"sample-limit": {"maxSampleLimit": 9.0}}}, ["sample-limit"]),
    misconfigured=({}, {"config": {"min-interval": {"minInterval": "soon"}}}, ["min-interval"]),
)
def test_verdicts(spec, more, expected):
    assert verdicts(spec, **more) == expected


@rows(
    ("config", "level"),
    another_program=({}, "advisory"),
    ours_with_no_policies=({"scrapeplan:sources": "[]"}, "disabled"),
    ours_with_empty_policies=(
        {"scrapeplan:sources": "[]", "scrapeplan:policies": "{}"},
        "advisory",
    ),
    mandatory=({"scrapeplan:policies": json.dumps({"enforcement": "Mandatory"})}, "mandatory"),
)
def test_the_stack_sets_the_level_of_all_but_held(config, level):
    policies = policy_pack.pack_policies(policy_pack.stack_policies(config))
    assert [each.enforcement_level.value for each in policies] == [level] * 7 + ["advisory"]


def test_no_schema_has_a_default_that_would_outrank_the_stack_file():
    schemas = [
        each.config_schema for each in policy_pack.pack_policies(Policies()) if each.config_schema
    ]
    fields = [field for each in schemas for field in each.properties.values()]
    assert (len(fields), [field for field in fields if "default" in field]) == (10, [])
