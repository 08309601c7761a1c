"""What stays of a resource's inputs where Pulumi marks a value, or its list, as secret."""

import json
import re

from scrapeplan.inventory.resources import Origin
from scrapeplan.sources.pulumi import layers, values
from scrapeplan.sources.pulumi.objects import Declared, Manifest
from scrapeplan.sources.rendering.deployers.secret_placeholders import Masks
from tests.builders import rows, service_monitor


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
    configured_name=({"name": "a-from-config-1"}, {"name": "a-X"}),
)
def test_a_secret_list_keeps_only_its_structure(item, left):
    inputs, paths = {"note": "public-word", "items": [item]}, [("items",)]
    config = {"shop:token": {"secret": True, "value": "from-config-1"}}
    masked = values.Masker.of(Masks(), config, [(inputs, paths)]).masked(inputs, paths, "urn")
    assert json.loads(re.sub(r"redacted-\w{8}", "X", json.dumps(masked["items"]))) == [left or item]


def test_a_name_that_is_itself_secret_is_masked():
    masked = values.Masker.of(Masks(), {}, []).masked({"name": "hidden"}, [("name",)], "urn")
    assert re.fullmatch(r"redacted-\w{8}", masked["name"])


def test_the_names_in_a_secret_list_stay_in_pulumis_errors():
    containers = [{"ports": [{"name": "metrics"}], "env": [{"name": "A", "value": "s3"}]}]
    state = [{"plaintext": json.dumps(containers)}, {"plaintext": json.dumps({"name": "ann"})}]
    assert list(values.secrets_in(state)) == ["s3", "ann"]


def test_deleting_a_monitor_that_needs_a_secret_is_unknown():
    regex = Masks().mask({"regex": "web-.+"}, "urn", ())
    monitor = service_monitor(endpoints=[{"port": "metrics", "relabelings": [regex]}])
    program = Declared(before=[Manifest(monitor, Origin("__main__.py", lambda _: 7))])
    layers._hold_unknown(program, lambda _: False)
    assert [(str(part.location), part.is_touched) for part in program.unread] == [
        ("__main__.py:7", True)
    ]
