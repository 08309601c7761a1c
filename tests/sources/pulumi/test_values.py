"""What stays of a resource's inputs where Pulumi marks a value, or its list, as secret."""

import json
import re

from scrapeplan.sources.pulumi import values
from scrapeplan.sources.rendering.deployers.secret_placeholders import Masks
from tests.builders import rows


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
