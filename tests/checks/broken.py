"""Named set-ups that scrape nothing, or not what they say."""

from tests.builders import deployment, manifest, namespace, prometheus, service, service_monitor
from tests.checks.worlds import ASKS, binding, pod, pod_monitor, policy, role

APP = (deployment(), service())
KPS = prometheus(serviceMonitorSelector={"matchLabels": {"release": "kps"}})
TOKEN = {"authorization": {"credentials": {"name": "auth", "key": "token"}}}


def scraping(**endpoint):
    return service_monitor(endpoints=[endpoint])


CASES = {
    "label missing": (*APP, service_monitor(), KPS),
    "closest of two servers": (
        *APP,
        service_monitor(labels={"release": "old"}),
        KPS,
        prometheus("a", serviceMonitorSelector=None),
    ),
    "no namespace selector": (
        *APP,
        service_monitor(),
        prometheus(serviceMonitorNamespaceSelector=None),
    ),
    "namespace label missing": (
        *APP,
        service_monitor(),
        namespace(),
        prometheus(serviceMonitorNamespaceSelector={"matchLabels": {"team": "a"}}),
    ),
    "service label differs": (
        *APP,
        service("db"),
        service_monitor(selector={"matchLabels": {"app": "web-svc"}}),
    ),
    "selector fits the pods": (deployment(), service(labels={"tier": "x"}), service_monitor()),
    "no service at all": (deployment(), service_monitor()),
    "service in another namespace": (
        *APP,
        deployment("db", namespace="ops"),
        service_monitor(namespace="ops"),
    ),
    "external name": (service(type="ExternalName", externalName="db.example"), service_monitor()),
    "port misspelt": (*APP, scraping(port="metric")),
    "port misspelt, pods unknown": (service(), scraping(port="metric")),
    "port unnamed": (deployment(), service(ports=[{"port": 9102}]), service_monitor()),
    "digits as a name": (*APP, scraping(port="9102")),
    "container's port name": (deployment(ports={"prom": 9102}), service(), scraping(port="prom")),
    "targetPort undeclared": (deployment(ports={}), service(), scraping(targetPort=9102)),
    "targetPort is the service's port": (*APP, scraping(targetPort=80)),
    "targetPort in quotes": (*APP, scraping(targetPort="9102")),
    "service's targetPort unknown": (
        deployment(),
        service(ports=[{"name": "metrics", "port": 80, "targetPort": "prom"}]),
        service_monitor(),
    ),
    "no endpoints": (*APP, service_monitor(endpoints=[])),
    "pod monitor's port": (deployment(ports={"metric": 9102}), pod_monitor()),
    "pod monitor's selector": (deployment(labels={"app": "www"}), pod_monitor()),
    "service selects no pods": (deployment(labels={"app": "www"}), service(), service_monitor()),
    "annotated service selects no pods": (deployment("db"), service(annotations=ASKS)),
    "all dropped": (
        *APP,
        scraping(relabelings=[{"action": "keep", "sourceLabels": ["job"], "regex": "we"}]),
    ),
    "generated, all dropped": (
        deployment(
            annotations={
                "scrapeplan/endpoints": "[{port: 9102, relabelings: "
                "[{action: drop, sourceLabels: [job], regex: web}]}]"
            }
        ),
    ),
    "address with a path": (
        *APP,
        scraping(relabelings=[{"targetLabel": "__address__", "replacement": "a/b"}]),
    ),
    "rejected": (*APP, scraping(port="nope", interval="5s", scrapeTimeout="10s")),
    "secret key missing": (
        *APP,
        scraping(port="metrics", **TOKEN),
        manifest("v1", "Secret", "auth", data={"key": "eA=="}),
    ),
    "rbac": (
        *APP,
        service_monitor(),
        prometheus(serviceAccountName="prom"),
        role(namespace="monitoring"),
        binding(namespace="monitoring"),
    ),
    "network policy": (*APP, service_monitor(), prometheus(), policy()),
    "two monitors": (*APP, service_monitor(), pod_monitor()),
    "two services": (
        *APP,
        service("web-headless", labels={"app": "web"}, selector={"app": "web"}),
        service_monitor(),
    ),
    "labels not there": (*APP, service_monitor(jobLabel="ap", podTargetLabels=["app", "team"])),
    "limit against replicas": (deployment(replicas=3), service(), service_monitor(targetLimit=2)),
    "enforced limit": (
        pod(),
        pod("web-2", ip="10.0.0.2"),
        pod_monitor(),
        prometheus(enforcedTargetLimit=1),
    ),
    "selector fits the pods, and staging's service": (
        deployment(),
        service(labels={"tier": "x"}),
        service(namespace="staging"),
        service_monitor(),
    ),
    "service label differs, unlike in staging": (
        service(labels={"app": "www"}),
        service(namespace="staging"),
        service_monitor(),
    ),
    "pod label differs, unlike in staging": (
        deployment(labels={"app": "www"}),
        deployment(namespace="staging"),
        pod_monitor(),
    ),
    "namespace selectors are ignored": (
        *APP,
        deployment("db", namespace="ops"),
        service_monitor(namespace="ops", namespaceSelector={"matchNames": ["shop"]}),
        prometheus(ignoreNamespaceSelectors=True),
    ),
    "one static address is a url": (
        manifest(
            "monitoring.coreos.com/v1alpha1",
            "ScrapeConfig",
            "db",
            spec={"staticConfigs": [{"targets": ["a.example:9100", "http://b.example:9100"]}]},
        ),
    ),
    "two monitors, one path without its slash": (
        *APP,
        scraping(port="metrics", path="metrics"),
        pod_monitor(),
    ),
}
