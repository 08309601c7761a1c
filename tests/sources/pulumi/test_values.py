"""What stays of a resource's inputs where Pulumi marks a value, or its list, as secret."""

import json
import re

from scrapeplan.sources.pulumi import values
from scrapeplan.sources.rendering.deployers.secret_placeholders import Masks
from tests.builders import rows
from tests.sources.pulumi.test_secrets import marked

IN_CODE = ("/actuator/prometheus", "web-.+", "shop", "quay.io", "5..")


def masked_with(config, inputs, secret_paths):
    """Returns the inputs with an X for each stand-in."""
    masker = values.Masker.of(Masks(), [config], [], [(inputs, secret_paths)], IN_CODE.__contains__)
    masked = json.dumps(masker.masked(inputs, secret_paths, "urn"))
    return json.loads(re.sub(r"redacted-\w{8}", "X", masked))


@rows(
    ("item", "left"),
    ports=({"ports": [{"name": "prom", "containerPort": 9102}]}, None),
    reference=({"valueFrom": {"secretKeyRef": {"name": "db", "key": "login"}}}, None),
    login_reference=({"basicAuth": {"password": {"name": "db", "key": "login"}}}, None),
    endpoint=({"port": "web", "path": "/actuator/prometheus", "interval": "15s"}, None),
    listen_address=({"args": ["--listen=:9102", "--verbose"]}, None),
    in_the_open=({"args": ["public-word"]}, None),
    variable=({"env": [{"name": "A", "value": "s3"}]}, {"env": [{"name": "A", "value": "X"}]}),
    pin=({"env": [{"name": "PIN", "value": "1234"}]}, {"env": [{"name": "PIN", "value": "X"}]}),
    flag=({"args": ["--password=1234", "--url=db://a"]}, {"args": ["--password=X", "--url=X"]}),
    about_metrics=({"args": ["java -Dmetrics.on"]}, {"args": ["X-metrics"]}),
    parameter=({"params": {"id": ["s3"]}}, {"params": {"id": ["X"]}}),
    token_in_path=({"path": "/metrics/A8f3k"}, {"path": "/X"}),
    login=({"userName": "ann", "key": "s3"}, {"userName": "X", "key": "X"}),
    relabelings=(
        {"relabelings": [{"regex": "web-.+"}, {"targetLabel": "job", "replacement": "shop"}]},
        None,
    ),
    relabeled_label=(
        {"relabelings": [{"targetLabel": "tenant", "replacement": "s3"}]},
        {"relabelings": [{"targetLabel": "tenant", "replacement": "X"}]},
    ),
    relabeled_parameter=(
        {"relabelings": [{"targetLabel": "__param_id", "replacement": "s3"}]},
        {"relabelings": [{"targetLabel": "__param_id", "replacement": "X"}]},
    ),
    secret_path=({"path": "/open/sesame"}, {"path": "/X"}),
    secret_regex=({"relabelings": [{"regex": "s3.+"}]}, {"relabelings": [{"regex": "X"}]}),
    secret_job=(
        {"relabelings": [{"targetLabel": "job", "replacement": "s3"}]},
        {"relabelings": [{"targetLabel": "job", "replacement": "X"}]},
    ),
    image=({"image": "quay.io/prometheus/alertmanager:v0.28.1"}, None),
    charts_image=(
        {"image": {"repository": "acme/merger", "tag": "v1.61.0"}},
        {"image": {"repository": "X", "tag": "v1.61.0"}},
    ),
    private_image=({"image": "4711.example.com/web:s3"}, {"image": "X/web:X"}),
    query=({"expr": 'rate(a{job="shop", code=~"5..", b=~".+", c=""}[5m]) > 1'}, None),
    secret_in_query=({"expr": "a{b='s\\'3', c=`s3`} # s3"}, {"expr": "a{b='X', c=`X`} "}),
    configured_name=({"name": "a-from-config-1"}, {"name": "a-X"}),
)
def test_a_secret_list_keeps_only_its_structure(item, left):
    inputs, paths = {"note": "public-word", "items": [item]}, [("items",)]
    config = {"shop:token": {"secret": True, "value": "from-config-1"}}
    masked = masked_with(config, inputs, paths)
    assert masked["items"] == [left or item]


def test_a_name_that_is_itself_secret_is_masked():
    masked = masked_with({}, {"name": "hidden"}, [("name",)])
    assert masked == {"name": "X"}


@rows(
    ("inputs", "left"),
    value=({"note": "hunter"}, {"note": "X"}),
    word=(
        {"url": "db://ann:hunter@db", "note": "hunters"},
        {"url": "db://ann:X@db", "note": "hunters"},
    ),
    name_by_chance=({"name": "hunter-db", "note": "hunter"}, None),
    label_by_chance=({"labels": {"app": "hunter"}}, None),
)
def test_a_short_secret_is_masked_unless_it_is_a_name_too(inputs, left):
    config = {"shop:password": {"secret": True, "value": "hunter"}}
    assert masked_with(config, inputs, []) == (left or inputs)


@rows(
    ("entry", "text"),
    in_a_url=({"value": "Qu0+te/d 9="}, "Qu0%2Bte%2Fd%209%3D"),
    in_a_query=({"value": "Qu0+te/d 9="}, "Qu0%2Bte%2Fd+9%3D"),
    from_javascript=({"value": "Xk9!pq/Zt7(w"}, "Xk9!pq%2FZt7(w"),
    in_base64=({"value": "Qu0+te/d 9="}, "UXUwK3RlL2QgOT0="),
    under_any_key=({"objectValue": {"url": "https://a.example/K7"}}, "https://a.example/K7"),
)
def test_a_configured_secret_is_masked_where_it_lost_its_mark(entry, text):
    config = {"shop:hook": {"secret": True} | entry}
    assert masked_with(config, {"note": f"see {text}"}, []) == {"note": "see X"}


def test_the_plain_settings_beside_a_configured_secret_stay():
    settings = {"port": "metrics", "path": IN_CODE[0], "name": "web-server-1"}
    config = {"shop:web": {"secret": True, "objectValue": settings | {"token": "from-config-1"}}}
    assert masked_with(config, settings, []) == settings


def test_the_names_in_a_secret_list_stay_in_pulumis_errors():
    containers = [{"ports": [{"name": "metrics"}], "env": [{"name": "A", "value": "s3"}]}]
    state = [marked(containers), marked({"name": "ann"}), {"plaintext": "PLAINTEXT://:9092"}]
    assert list(values.secrets_in(state)) == ["s3", "ann"]
