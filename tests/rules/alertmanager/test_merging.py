import base64
import json
from dataclasses import replace

from scrapeplan.rules.alertmanager import merging
from scrapeplan.rules.alertmanager.routing import AlertLabels, Router
from scrapeplan.sources.cluster import listing
from tests.alertmanagers import HOOK, SELECTS_ALL, TOKEN, alertmanager, config, file, secret
from tests.builders import inventory, live_cluster, manifest, namespace, rows

ENCODED = base64.b64encode(file({"receiver": "pager"}).encode()).decode()
CIPHER = "ENC[AES256_GCM,data:abc=,type:str]"
MAKER = manifest("external-secrets.io/v1", "ExternalSecret", "alertmanager-main", "monitoring")
GLOBAL = {"alertmanagerConfiguration": {"name": "team"}}
FRONT = {"alertmanagerConfigNamespaceSelector": {"matchLabels": {"tier": "front"}}}
FROM_SECRET = config(webhook={"urlSecret": {"name": "hook", "key": "url"}})
TO_TEAM = "shop/team/chat pager"


def outcome(read):
    """Returns the receivers of an alert from `shop`, with `?` for each gap that it reaches."""
    configuration = merging.configuration_of(read.of_kind("Alertmanager")[0], read)
    routing = Router(configuration).route(AlertLabels({"namespace": "shop"}))
    words = [delivery.receiver.name for delivery in routing.deliveries] + ["?"] * len(routing.gaps)
    states = ("skipped", "defaulted", "refusal")
    return " ".join(words + [f"({state})" for state in states if getattr(configuration, state)])


@rows(
    "objects, base, expected",
    string_data=([secret()], [], "pager"),
    data=([secret(data={"alertmanager.yaml": ENCODED})], [], "pager"),
    absent=([], [], "?"),
    deleted=([], [secret()], "null (defaulted)"),
    handed_to_a_controller=([MAKER], [secret()], "?"),
    other_key=([secret(stringData={"alertmanager.yml": file()})], [], "null (defaulted)"),
    other_key_and_a_controller=([secret(stringData={"a.tmpl": "a"}), MAKER], [], "?"),
    no_keys=([secret(data={})], [], "?"),
    empty=([secret(data={"alertmanager.yaml": ""})], [], "?"),
    emptied=([secret(data={"alertmanager.yaml": ""})], [secret()], "null (defaulted)"),
    sops_data=([secret(data={"alertmanager.yaml": CIPHER})], [secret()], "?"),
    sops_string_data=([secret(CIPHER)], [secret()], "?"),
    sops_inside=([secret(file({"receiver": CIPHER}, sops={}))], [], "?"),
    sops_for_urls_alone=(
        [secret(file({"receiver": "chat"}, sops={}).replace(HOOK, CIPHER))],
        [],
        "chat",
    ),
    placeholder=([secret("<path:vault/alerts#config>")], [], "?"),
    variable=([secret(file({"receiver": "${ON_CALL}"}))], [], "?"),
    field_of_a_later_release=([secret(file({"receiver": "chat", "weight": 1}))], [], "?"),
    misspelt_field=([secret(file({"reciever": "chat"}))], [], "? (refusal)"),
)
def test_the_base_from_a_secret(objects, base, expected):
    assert outcome(replace(inventory(alertmanager(), *objects), base=inventory(*base))) == expected


@rows(
    "spec, objects, expected",
    no_selector=({}, [config()], "pager"),
    own_namespace_only=({"alertmanagerConfigSelector": {}}, [config()], "pager"),
    selected=(SELECTS_ALL, [config()], TO_TEAM),
    other_namespaces_alerts=(SELECTS_ALL, [config("bank")], "pager"),
    no_strategy=(
        SELECTS_ALL | {"alertmanagerConfigMatcherStrategy": {"type": "None"}},
        [config("bank"), config("bank-eu")],
        "bank-eu/team/chat bank/team/chat pager",
    ),
    namespace_selected=(
        SELECTS_ALL | FRONT,
        [config(), namespace("shop", {"tier": "front"})],
        TO_TEAM,
    ),
    namespace_not_selected=(SELECTS_ALL | FRONT, [config(), namespace()], "pager"),
    namespace_unseen=(SELECTS_ALL | FRONT, [config()], "pager ?"),
    label_unknown=(
        SELECTS_ALL | {"alertmanagerConfigSelector": {"matchLabels": {"a": "b"}}},
        [config(labels={"a": "scrapeplan-unknown"})],
        "pager ?",
    ),
    v1beta1_intervals=(
        SELECTS_ALL,
        [
            config(
                version="v1beta1",
                route={"receiver": "chat", "muteTimeIntervals": ["night"]},
                timeIntervals=[{"name": "night"}],
            )
        ],
        TO_TEAM,
    ),
    its_secret_unseen=(SELECTS_ALL, [FROM_SECRET], TO_TEAM),
    its_secret_lacks_the_key=(
        SELECTS_ALL,
        [FROM_SECRET, manifest("v1", "Secret", "hook", stringData={"uri": HOOK})],
        "pager (skipped)",
    ),
    unknown_integration=(
        SELECTS_ALL,
        [config(receivers=[{"name": "chat", "teamsConfigs": [{}]}])],
        "pager ?",
    ),
    refused_by_the_api=(
        SELECTS_ALL | {"alertmanagerConfigSelector": {"matchLabels": {"a": "true"}}},
        [config(labels={"a": True})],
        "pager ?",
    ),
    global_config=(GLOBAL | SELECTS_ALL, [config("monitoring")], "monitoring/team/chat"),
    global_config_unseen=(GLOBAL, [], "?"),
    other_secret=({"configSecret": "routes"}, [], "?"),
    paused=({"paused": True}, [], "?"),
    malformed=({"alertmanagerConfigSelector": "all"}, [], "?"),
)
def test_alertmanager_configs(spec, objects, expected):
    assert outcome(inventory(alertmanager(**spec), secret(), *objects)) == expected


@rows(
    "spec, forbidden, expected",
    base_is_never_read=(SELECTS_ALL, (), "shop/team/chat ?"),
    configs_forbidden=(SELECTS_ALL, {"AlertmanagerConfig"}, "shop/team/chat ? ?"),
    global_config_missing=(GLOBAL, (), "? (refusal)"),
)
def test_in_a_cluster(spec, forbidden, expected):
    live = live_cluster(alertmanager(**spec), config())

    assert outcome(replace(live, forbidden=frozenset(forbidden))) == expected


def test_no_value_but_routes_and_names_is_kept():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": TOKEN}
    sidecar = {"name": "proxy", "args": [TOKEN]}
    smtp = {"name": "team", "global": {"smtp": {"authUsername": TOKEN}}}
    resources = [
        alertmanager(containers=[sidecar], alertmanagerConfiguration=smtp, externalUrl=HOOK),
        config(),
        config("bank", route={"receiver": "chat", "routes": [{TOKEN: HOOK}]}),
    ]
    for resource in resources:
        resource["metadata"]["annotations"] = applied
    texts = [
        file(**{"global": {"slack_api_url": HOOK}, "templates": [TOKEN]}),
        file({TOKEN: HOOK}),
        file(receivers=[{"name": "a", f"url:{HOOK}": None}]),
        f"{TOKEN}: a\n{TOKEN}: b\n",
        HOOK,
    ]
    kept = [listing.as_resource(resource) for resource in resources]
    for body in (*resources, *map(secret, texts)):
        read = inventory(body)
        kept += [*read.objects.values(), *read.custom]

    assert TOKEN not in json.dumps([resource.body for resource in kept])
