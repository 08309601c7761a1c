from scrapeplan.pipeline import forecast
from scrapeplan.settings import Settings
from scrapeplan.sources import reading
from scrapeplan.targets.engine import predict
from tests.builders import deployment, inventory, prometheus, rows, service, service_monitor

IMAGE = "quay.io/prometheus-operator/prometheus-operator"


def operator(image):
    found = deployment("operator", namespace="monitoring")
    found["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return found


OLD = operator(f"{IMAGE}:v0.78.2")


@rows(
    ("files", "live", "version", "status"),
    no_operator=([prometheus()], None, "", "predicted"),
    old=([prometheus(), OLD], None, "v2.55.0", "rejected"),
    old_in_the_cluster=([prometheus()], [OLD], "v2.55.0", "rejected"),
    both_in_the_cluster=([], [prometheus(), OLD], "v2.55.0", "rejected"),
    mirrored_and_pinned=(
        [prometheus(), operator("mirror.example:5000/prometheus-operator:0.70.0-r1@sha256:ab")],
        None,
        "v2.48.0",
        "rejected",
    ),
    upgraded_in_the_files=(
        [prometheus(), operator(f"{IMAGE}:v0.79.0")],
        [OLD],
        "v3.0.0",
        "predicted",
    ),
    current=([prometheus(), operator(f"{IMAGE}:v0.93.0")], None, "", "predicted"),
    no_tag=([prometheus(), operator(f"{IMAGE}:latest")], None, "", "predicted"),
    given=([prometheus(version="v3.1.0"), OLD], None, "v3.1.0", "predicted"),
)
def test_a_server_with_no_version_runs_its_operators_default(files, live, version, status):
    rule = {"targetLabel": "only.in.prometheus.3", "replacement": "x"}
    monitor = service_monitor(endpoints=[{"port": "metrics", "relabelings": [rule]}])
    settings = Settings.model_validate({"sources": [{"path": "app.yaml"}]})
    layers = [inventory(*files, deployment(), service(), monitor)]
    inputs = reading.overlaid(settings, layers, live and inventory(*live))
    (outcome,) = predict(forecast.deployed(inputs)).outcomes
    assert (outcome.server.version, outcome.status) == (version, status)
