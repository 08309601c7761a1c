"""A YAML program adds the Pulumi package from a git URL, beside a stack that reads the cluster."""

import json
import os
import shutil
import ssl
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

import sandbox
from sandbox import network, tools
from tests.builders import ROOT, deployment
from tests.e2e.projects import Project
from tests.sources.cluster import network as certificates
from tests.sources.rendering import hosts

ASKS = {"scrapeplan/endpoints": "[{port: metrics, interval: 5s}]"}
SECRET = "hunter2"


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        yield started


@pytest.fixture
def repository(tmp_path_factory):
    """The URL of this checkout on a git server, and what Pulumi needs to reach it."""
    folder, server = tmp_path_factory.mktemp("tls"), certificates.issue("git", certificates.ROOT)
    (folder / "root.pem").write_bytes(certificates.ROOT.certificate_pem)
    (folder / "server.key").write_bytes(server.certificate_pem + server.key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.key")
    with hosts.serving() as host:
        # Pulumi takes only https, and names a folder after the URL, where a port's colon would
        # break Python's venv. So the server has a made-up name, and is also the proxy to it.
        def tunnelled():
            connection, address = host.socket.accept()
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            return tls.wrap_socket(connection, server_side=True), address

        host.get_request = tunnelled
        copy = host.git_root / "team/scrapeplan.git"
        ignored = shutil.ignore_patterns(".*", "tests")
        shutil.copytree(ROOT, copy, ignore=ignored)
        shutil.copy(ROOT / ".gitignore", copy)
        host.commit({}, "v0.1.0", "team/scrapeplan.git")
        env = {"SSL_CERT_DIR": str(folder), "HTTPS_PROXY": f"http://{host.address}"}
        yield f"https://{certificates.PRIVATE_NAME}/team/scrapeplan", env


def only_pip_leaves_loopback():
    """Python reads the proxy variables in lower case first, and Go those in upper case."""
    with network.opened():
        real = {
            name: os.environ.get(name) or os.environ.get(name.upper(), "")
            for name in ("http_proxy", "https_proxy", "no_proxy")
        }
    # Compiling all of pulumi_kubernetes would take longer than the rest of the test.
    return real | {"PIP_COMPILE": "false", "PULUMI_DISABLE_REGISTRY_RESOLVE": "true"}


def write_program(app, annotations=ASKS, build="1", **monitors):
    """An auto-named Deployment with a secret, whose image is unknown in a new build's preview."""
    here = {"namespace": app.ns}
    spec = deployment("web", annotations)["spec"]
    spec["template"]["spec"]["containers"][0] |= {
        "image": "example.com/web:${build.metadata.uid}",
        "env": [{"name": "TOKEN", "value": {"fn::secret": SECRET}}],
    }
    metadata = here | {"annotations": {"pulumi.com/skipAwait": "true"}}
    resources = {
        "build": ("kubernetes:core/v1:ConfigMap", {"metadata": here, "data": {"n": build}}),
        "web": ("kubernetes:apps/v1:Deployment", {"metadata": metadata, "spec": spec}),
    } | {
        name: ("scrapeplan:WorkloadMonitor", {"workload": "${web}"} | arguments)
        for name, arguments in monitors.items()
    }
    program = {
        "resources": {
            name: {"type": token, "properties": properties}
            for name, (token, properties) in resources.items()
        },
        "outputs": {name: f"${{{name}.name}}" for name in monitors},
    }
    (app.folder / "Main.yaml").write_text(yaml.safe_dump(program))


def test_a_yaml_program_adds_the_package_and_takes_the_scrape_over_from_a_stack(
    box, ns, project, repository, tmp_path_factory
):
    url, trust = repository
    app = Project(box, tmp_path_factory.mktemp("app"), ns)
    app.name, app.env = "app", box.env_with(pulumi="current", yaml=True) | trust
    (app.folder / "Pulumi.yaml").write_text("name: app\nruntime: yaml\n")
    # Pulumi would download the provider that the package's pulumi_kubernetes asks for.
    plugin = Path(
        box.env["PULUMI_HOME"], f"plugins/resource-kubernetes-v{version('pulumi_kubernetes')}"
    )
    plugin.mkdir(parents=True)
    (plugin / tools.provider().name).symlink_to(tools.provider())
    added = app.run("pulumi", "package", "add", f"{url}/components", env=only_pip_leaves_loopback())
    assert added.code == 0, added.output

    # The stack sees the workload first, as `watch` would while Pulumi waits for the pods.
    project.configure(sources=[{"cluster": True}])
    write_program(app)
    app.up()
    (_, stacks_monitor) = (change.rpartition(" ")[2] for change in project.up().changes)
    (of_stack,) = box.prometheus.wait_until(bool)

    monitors = {
        "annotated": {},
        "admin": {
            "job": "admin",
            "endpoints": [{"port": 9200, "path": "/admin", "interval": "5s"}],
            "limits": {"sampleLimit": 1000},
            "monitorLabels": {"release": "kps"},
        },
    }
    write_program(app, **monitors)
    app.up()
    assert project.up().changes == [
        f"delete Service {stacks_monitor}",
        f"delete ServiceMonitor {stacks_monitor}",
    ]

    names = json.loads(app.pulumi("stack", "output", "--json").stdout)
    admin = app.live()[f"ServiceMonitor {names['admin']}"]
    assert (admin["metadata"]["labels"], admin["spec"]["sampleLimit"]) == (
        {"release": "kps", "scrapeplan/owner": "app.dev.admin"},
        1000,
    )
    job = of_stack["labels"]["job"]
    expected = [
        (f"serviceMonitor/{ns}/{names['admin']}/0", "admin", "9200/admin", "up"),
        (f"serviceMonitor/{ns}/{names['annotated']}/0", job, "9102/metrics", "up"),
    ]

    def found(targets):
        return sorted(
            (t["scrapePool"], t["labels"]["job"], t["scrapeUrl"].rpartition(":")[2], t["health"])
            for t in targets
        )

    targets = box.prometheus.wait_until(lambda targets: found(targets) == sorted(expected))
    assert of_stack["labels"] in [target["labels"] for target in targets]

    # An image that is yet to be built changes nothing about the monitors.
    write_program(app, build="2", **monitors)
    preview = app.pulumi("preview", "--json", "--show-sames")
    steps = [step for step in json.loads(preview.stdout)["steps"] if "Monitor$" in step["urn"]]
    assert [step["op"] for step in steps] == 4 * ["same"]
    assert "[secret]" not in json.dumps(steps)
    assert SECRET not in preview.output + app.pulumi("stack", "export").stdout

    write_program(app, annotations=None, annotated={})
    failed = app.pulumi("preview")
    assert failed.code != 0
    assert 'WorkloadMonitor "annotated": the Deployment web-' in failed.output
    assert "asks for no scrape" in failed.output
    assert not {"Traceback", "File", "delete"} & set(failed.output.split()), failed.output
