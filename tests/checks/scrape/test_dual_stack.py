from tests.builders import (
    deployment,
    manifest,
    pod_template,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.checks.worlds import analysed

BOTH = {"ipFamilyPolicy": "PreferDualStack", "ipFamilies": ["IPv6", "IPv4"]}
OLD = {"version": "v3.10.0", "serviceDiscoveryRole": "EndpointSlice"}
V4, V6 = "10.0.0.1", "2001:db8::1"
POD = manifest(
    "v1",
    "Pod",
    "web",
    labels={"app": "web"},
    spec=pod_template({})["spec"],
    status={"phase": "Running", "podIP": V4, "podIPs": [{"ip": V4}, {"ip": V6}]},
)
ONLY_V4 = {
    "action": "keep",
    "sourceLabels": ["__meta_kubernetes_endpointslice_address_type"],
    "regex": "IPv4",
}
TWICE = ["scrape/dual-stack"]


@rows(
    ("pods", "families", "server", "rules", "hosts", "checks"),
    before_3_11=(POD, BOTH, OLD, [], [V4, V6], TWICE),
    from_3_11=(POD, BOTH, OLD | {"version": "v3.11.0"}, [], [V6], []),
    endpoints_role=(POD, BOTH, {"version": "v3.10.0"}, [], [V6], []),
    one_family_is_kept=(POD, BOTH, OLD, [ONLY_V4], [V4], []),
    required=(POD, {"ipFamilyPolicy": "RequireDualStack"}, OLD, [], [V4, V6], TWICE),
    only_preferred=(POD, {"ipFamilyPolicy": "PreferDualStack"}, OLD, [], [V4], []),
    no_pods_yet=(deployment(), BOTH, OLD, [], [""], TWICE),
)
def test_each_pod_comes_twice(pods, families, server, rules, hosts, checks):
    monitor = service_monitor(endpoints=[{"port": "metrics", "relabelings": rules}])
    found = analysed(pods, service(**families), monitor, prometheus(**server))
    assert sorted(each.host for each in found.prediction.targets) == hosts
    assert [each.check for each in found.findings] == checks
