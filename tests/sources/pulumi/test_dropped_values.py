"""tests/e2e/test_pulumi_releases.py has the real Pulumi write the trace."""

import json

from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.sources.pulumi import dropped_values, values
from scrapeplan.sources.pulumi.records import RELEASE_TYPE
from tests.builders import rows

URN = f"urn:pulumi:prod::a::{RELEASE_TYPE}::web"
LATER = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
SECRET = {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270"}
PREVIEWED = {"monitor": {"port": "web"}, "args": ["-v"], "fromFile": 1}


def step(urn, op, kind="aws:rds:Instance", custom=True, **dependencies):
    state = {"type": kind, "custom": custom, "propertyDependencies": dependencies}
    return {"urn": urn, "op": op, "newState": state}


OTHER_CHANGE = step("other", "create")


@rows(
    "others, is_in_doubt",
    a_new_resource=([step("used", "create")], True),
    an_unchanged_resource=([step("used", "same"), OTHER_CHANGE], False),
    a_component=([step("used", "same", custom=False), OTHER_CHANGE], True),
    a_resource_that_is_read=([step("used", "read"), OTHER_CHANGE], True),
    no_other_change=([step("used", "read")], False),
    another_stack=([step("used", "read", "pulumi:pulumi:StackReference"), OTHER_CHANGE], False),
)
def test_only_values_that_may_be_unknown_need_a_trace(others, is_in_doubt):
    steps = [*others, step(URN, "same", RELEASE_TYPE, values=["used"], namespace=["other"])]
    assert dropped_values.releases_in_doubt({"steps": steps}) == [URN] * is_in_doubt


@rows(
    "inputs, expected, secret",
    all_known=({"values": {"monitor": {"port": "web"}}}, PREVIEWED, []),
    a_new_key=(
        {"values": {"monitor": {"port": "web", "path": LATER}}},
        PREVIEWED | {"monitor": {"port": "web", "path": UNKNOWN}},
        [],
    ),
    a_list_with_a_secret=(
        {"values": {"args": [LATER, SECRET | {"value": "-v"}]}},
        PREVIEWED | {"args": [UNKNOWN, "-v"]},
        [("args", 1)],
    ),
    inside_a_secret=(
        {"values": SECRET | {"value": {"host": LATER}}},
        PREVIEWED | {"host": UNKNOWN},
        [()],
    ),
    a_values_file=({"values": {}, "valueYamlFiles": LATER}, UNKNOWN, []),
    not_in_the_trace=(None, UNKNOWN, []),
)
def test_unknown_values_are_put_back(inputs, expected, secret):
    call = {"method": "/pulumirpc.ResourceProvider/Check", "request": {"urn": URN, "news": inputs}}
    trace = f"warning: other output\n{json.dumps(call)}\n{json.dumps(call)[:-9]}"
    secret_paths = []
    given = values.revealed(dropped_values.given_values(trace, [URN])[URN], secret_paths)
    assert (dropped_values.restored(PREVIEWED, given), secret_paths) == (expected, secret)
