import base64

from scrapeplan.inventory import outlines
from tests.builders import inventory, manifest, rows


def changed(old, new):
    """Returns whether the lines that differ are about metrics, and whether they are routine."""
    differing = {*outlines.settings_in(old)} ^ {*outlines.settings_in(new)}
    return {(setting.is_about_metrics, setting.is_routine) for setting in differing}


METRICS, OTHER, ROUTINE = {(True, False)}, {(False, False)}, {(False, True)}


@rows(
    "text, old, new, expected",
    toml_section=("[metrics]\nenabled = true\n", "true", "false", METRICS),
    toml_next_section=("[metrics]\na = 1\n[db]\npool = 5\n", "5", "6", OTHER),
    yaml_parent=("metrics:\n  http:\n    enabled: true\n", "true", "false", METRICS),
    yaml_sibling=("metrics:\n  a: 1\ndb:\n  pool: 5\n", "5", "6", OTHER),
    yaml_list=("metrics:\n- path: a\n  tls: true\n", "true", "false", METRICS),
    json_on_one_line=('{"metrics": {"a": true}, "pool": 5}', "5", "6", OTHER),
    json_parent=('{"metrics": {"a": true}, "pool": 5}', "true", "false", METRICS),
    comment=("# metrics 1\na: b\n", "1", "2", set()),
    version=("agent=/prometheus-1.2.3.jar", "1.2.3", "1.3.0", set()),
    address=("metrics=0.0.0.0", "0.0.0.0", "127.0.0.1", METRICS),
    host_in_a_namespace=("url=http://cache.monitoring.svc/a", "/a", "/b", OTHER),
    log_level=("--log-level=info", "info", "debug", ROUTINE),
    namespace_called_logging=("--namespaces=logging,shop", ",shop", "", OTHER),
    dashboard=('{"panels": [{"datasource": "prometheus", "w": 1}]}', "1", "2", set()),
)
def test_a_line_counts_with_what_encloses_it(text, old, new, expected):
    assert changed(text, text.replace(old, new)) == expected


@rows(
    "body",
    secret=manifest("v1", "Secret", "a", data={"k": base64.b64encode(b"hunter2").decode()}),
    config_map=manifest("v1", "ConfigMap", "a", data={"k": "password: hunter2"}),
    custom=manifest("example.com/v1", "Db", "a", spec={"users": [{"name": "hunter2"}]}),
)
def test_no_value_is_kept(body):
    (entry,) = inventory(body).passed_over
    assert "hunter2" not in repr((entry.concern, entry.outline, entry.outline.body()))
    assert entry.outline.body().keys() >= body.keys() - {"apiVersion"}
