from tests.alertmanagers import HOOK, SELECTS_ALL, alertmanager, config, file, secret
from tests.builders import rows
from tests.checks.worlds import analysed

REFUSED = "config-refused: the whole configuration of alertmanager/monitoring/main is refused: "
BY_THE_API = "config-refused: the API server refuses it: "
SKIPPED = "config-skipped: the operator skips it for alertmanager/monitoring/main: "


def with_child(**child):
    return [secret(), config(route={"receiver": "chat", "routes": [child]})]


@rows(
    "objects, expected",
    sound=([secret(), config()], None),
    unknown_base=([config()], None),
    undefined_receiver=(
        [secret(file({"receiver": "sms"}))],
        REFUSED + 'no receiver is named "sms"',
    ),
    not_yaml=(
        [secret(f'route: {{}}\nurl: "{HOOK}\n')],
        REFUSED + "line 2 of alertmanager.yaml is not valid YAML",
    ),
    wrong_type=(
        [secret(file({"matchers": [{"name": "a"}]}))],
        REFUSED + "an item of matchers must be text",
    ),
    misspelt_integration=(
        [secret(file().replace("webhook_configs", "web_hook_configs"))],
        REFUSED + "an item of receivers has a field that is not known; `webhook` is the nearest",
    ),
    integration_of_a_later_release=([secret(file().replace("webhook_", "zulip_"))], None),
    label_without_quotes=(
        [secret(), config(labels={"paging": True})],
        BY_THE_API + "metadata.labels.paging must be text, in quotes",
    ),
    labels_as_a_list=(
        [secret(), config(labels=["a"])],
        BY_THE_API + "metadata.labels must be a mapping",
    ),
    spec_as_a_list=([secret(), config() | {"spec": ["a"]}], BY_THE_API + "spec must be a mapping"),
    undefined_in_a_config=(with_child(receiver="sms"), SKIPPED + 'no receiver is named "sms"'),
    field_of_the_file=(
        with_child(group_by=["a"]),
        SKIPPED + "an item of routes has a field that is not known; `groupBy` is the nearest",
    ),
    one_teams_regex_stops_all=(
        with_child(matchers=[{"name": "a", "matchType": "=~", "value": "*"}]),
        REFUSED + "the regex for a is not valid",
    ),
)
def test_findings(objects, expected):
    findings = analysed(alertmanager(**SELECTS_ALL), *objects).findings
    said = [f"{finding.check}: {finding.message}" for finding in findings]

    assert said == ([f"alertmanager/{expected}"] if expected else [])
