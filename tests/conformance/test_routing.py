"""Our receivers against the real Alertmanager's, on the configuration that the operator wrote."""

import json
import random
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

import pytest
import yaml

from sandbox import applying, crds, processes, tools
from sandbox.control_plane import ControlPlane
from sandbox.errors import SandboxError
from sandbox.monitoring import alertmanager
from sandbox.monitoring.operator import Operator
from scrapeplan.inventory.resources import Ref
from scrapeplan.rules.alertmanager import merging
from scrapeplan.rules.alertmanager.routing import AlertLabels, Router
from tests.builders import inventory
from tests.conformance import alertmanager_generator as generator

# Some sets are refused, and 300 or more must be left to route alerts through.
SEED, SETS = 1, 370
QUICKLY = {"group_wait": "0s", "group_interval": "1s"}


class Outcome(NamedTuple):
    """What becomes of one alert."""

    # In the order of their routes.
    receivers: list
    notifying: list
    is_inhibited: bool


class Observed(NamedTuple):
    case: generator.Case
    refused_by: str | None
    skipped: set
    outcomes: list


@pytest.fixture(scope="module")
def supervisor():
    for install in (tools.etcd, tools.api_server, tools.operator_crds, tools.alertmanager):
        install()
    with processes.supervised() as started:
        yield started


@pytest.fixture(scope="module")
def sets(supervisor):
    """The generator, and what the real programs make of each of its sets."""
    # The supervisor holds this port, and nothing listens on it.
    source = generator.Generator(SEED, f"http://127.0.0.1:{supervisor.free_port()}/")
    cases = [source.case(number) for number in range(SETS)]
    objects = [*generator.TEAMS, *(body for case in cases for body in case.objects)]
    with processes.supervised() as own:
        # The operator starts last and so reconciles each object once. No controller is needed.
        cluster = ControlPlane(own)
        crds.install(cluster.api, crds.definitions("operator"))
        applying.apply(cluster.api, objects)
        operator = Operator(own, cluster)
        texts = [operator.alertmanager_config(case.name, "main") for case in cases]
        log = operator.log().split("\n")[:-1]
    skipped = defaultdict(set)
    for entry in (json.loads(line) for line in log if '"skipping alertmanagerconfig"' in line):
        skipped[entry["namespace"]].add(entry["alertmanagerconfig"])

    def observe(case, text):
        if text is None:
            return Observed(case, "operator", set(), [])
        outcomes = real_outcomes(supervisor, text, case.alerts)
        if outcomes is None:
            return Observed(case, "Alertmanager", set(), [])
        return Observed(case, None, skipped[case.name], outcomes)

    with ThreadPoolExecutor(3) as pool:
        return source, list(pool.map(observe, cases, texts))


def real_outcomes(supervisor, text, alerts):
    """Returns the outcome of each alert while all fire, or None if the file is refused."""
    try:
        with alertmanager.running(supervisor, text) as server:
            server.send(alerts)
            found = {alert["labels"]["alertname"]: alert for alert in server.alerts()}
    except SandboxError as error:
        if "Loading configuration file failed" not in str(error):
            raise
        return None
    receivers = yaml.safe_load(text)["receivers"]
    notifying = {receiver["name"] for receiver in receivers if receiver.get("webhook_configs")}
    outcomes = []
    for alert in (found[labels["alertname"]] for labels in alerts):
        names = [receiver["name"] for receiver in alert["receivers"]]
        told = [name for name in names if name in notifying]
        outcomes.append(Outcome(names, told, bool(alert["status"]["inhibitedBy"])))
    return outcomes


def configuration_of(case):
    read = replace(inventory(*generator.TEAMS, *case.objects), base=inventory(*case.deleted))
    return merging.configuration_of(read.get(Ref("Alertmanager", case.name, "main")), read)


@pytest.fixture(scope="module")
def predicted(sets):
    return [(observed, configuration_of(observed.case)) for observed in sets[1]]


def routed(predicted):
    """Yields each alert of a configuration that loads, with its router and its real outcome."""
    for observed, configuration in predicted:
        router = Router(configuration, [AlertLabels(alert) for alert in observed.case.alerts])
        for alert, real in zip(observed.case.alerts, observed.outcomes, strict=False):
            yield f"{observed.case.name} {alert}", alert, router, real


def test_the_same_configurations_are_refused_and_skipped(predicted):
    ours = {
        observed.case.name: (
            bool(configuration.refusal),
            {problem.place.object.qualified for problem in configuration.skipped},
        )
        for observed, configuration in predicted
    }

    assert ours == {real.case.name: (bool(real.refused_by), real.skipped) for real, _ in predicted}


def test_the_receivers_are_the_same(predicted):
    for title, alert, router, real in routed(predicted):
        routing = router.route(AlertLabels(alert))
        receivers = [delivery.receiver for delivery in routing.deliveries]

        assert not routing.gaps, title
        assert [receiver.name for receiver in receivers] == real.receivers, title
        assert [receiver.name for receiver in receivers if receiver.notifies] == real.notifying
        for delivery in routing.deliveries:
            assert delivery.answer == ("may" if delivery.routes[-1].muted_times else "yes")


def test_the_same_alerts_are_inhibited(predicted):
    answers = Counter()
    for title, alert, router, real in routed(predicted):
        inhibition = router.route(AlertLabels(alert)).inhibition
        answer = inhibition.answer if inhibition else "no"
        answers[answer, real.is_inhibited] += 1

        assert answer in ("may", "yes" if real.is_inhibited else "no"), title
    print("our answer, and whether it is inhibited:", dict(answers))
    assert answers["yes", True] > 50


def test_an_answer_for_partly_known_labels_holds_for_the_whole_alert(predicted):
    chance = random.Random(SEED)
    for title, alert, router, real in routed(predicted):
        hidden = chance.sample([*generator.VALUES, "namespace"], chance.randint(1, 2))
        routing = router.route(AlertLabels(alert | dict.fromkeys(hidden)))
        certain = {found.receiver.name for found in routing.deliveries if found.answer == "yes"}
        possible = {found.receiver.name for found in routing.deliveries}
        is_told = bool(real.notifying) and not real.is_inhibited

        assert certain <= set(real.receivers) <= possible, (title, hidden)
        assert routing.notifies in ("may", "yes" if is_told else "no"), (title, hidden)


def test_the_sets_reach_every_branch(sets, predicted):
    source, observations = sets
    outcomes = [outcome for observed in observations for outcome in observed.outcomes]
    counts = Counter(observed.refused_by or "loaded" for observed in observations) | Counter(
        {
            "skipped configs": sum(len(observed.skipped) for observed in observations),
            "default bases": sum(bool(configuration.defaulted) for _, configuration in predicted),
            "alerts": len(outcomes),
            "to several": sum(len(outcome.receivers) > 1 for outcome in outcomes),
            "to nobody": sum(not outcome.notifying for outcome in outcomes),
            "to a config": sum("/" in outcome.receivers[0] for outcome in outcomes),
        }
    )
    print(dict(counts), dict(sorted(source.drawn.items())), sep="\n")

    assert [choice for choice, count in source.drawn.items() if not count] == []
    assert counts["loaded"] >= 300
    assert len(counts) == 9
    assert min(counts.values()) >= 5


def test_an_interval_mutes_its_own_route_and_not_the_children(supervisor):
    received = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append(body["commonLabels"]["alertname"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        muted = {"mute_time_intervals": ["always"], "routes": [{"match": {"alertname": "Child"}}]}
        url = f"http://127.0.0.1:{hook.server_port}/"
        config = {
            "route": {"receiver": "pager", "routes": [muted]} | QUICKLY,
            "receivers": [{"name": "pager", "webhook_configs": [{"url": url}]}],
            "time_intervals": [{"name": "always", "time_intervals": generator.ALWAYS}],
        }
        with alertmanager.running(supervisor, json.dumps(config)) as server:
            server.send([{"alertname": "Parent"}, {"alertname": "Child"}])
            assert processes.eventually(lambda: received and server.muted())
            assert server.muted() == [{"alertname": "Parent"}]
        hook.shutdown()

    assert set(received) == {"Child"}


@pytest.mark.parametrize(
    "receiver",
    [{"webhook_configs": [{"url_file": "url"}]}, {"email_configs": [{"smarthost": "127.0.0.1:1"}]}],
)
def test_the_sandbox_takes_only_webhooks_on_loopback(supervisor, receiver):
    config = json.dumps({"receivers": [{"name": "pager"} | receiver]})

    with pytest.raises(SandboxError, match="pager is not a webhook on"):
        alertmanager.running(supervisor, config).__enter__()
