"""`--fail-on unscraped` fails a target that is lost while its workload stays."""

from tests.builders import deployment, manifest, namespace, rows, service, service_monitor
from tests.features.diff.comparing import compare

WEB, SERVICE, MONITOR = deployment(), service(), service_monitor()
APP = [WEB, SERVICE, MONITOR]
DATABASE = manifest("example.com/v1", "Database", "web", spec={"instances": 1})
RETIRED, UNSCRAPED = ["lost"], ["lost", "unscraped"]


def with_image(workload, image):
    workload["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return workload


@rows(
    "before, after, harms",
    the_monitor_goes=(APP, [WEB, SERVICE], UNSCRAPED),
    the_service_goes=(APP, [WEB, MONITOR], UNSCRAPED),
    everything_goes=(APP, [], RETIRED),
    the_workload_is_scaled_to_zero=(APP, [deployment(replicas=0), SERVICE, MONITOR], RETIRED),
    the_namespace_goes=([namespace(), *APP], APP, RETIRED),
    it_runs_on_under_another_name=(APP, [with_image(deployment("b"), "example/app:2")], UNSCRAPED),
    another_program_comes=(APP, [with_image(deployment("b"), "example/other")], RETIRED),
    the_monitor_of_an_operators_pods_goes=([DATABASE, MONITOR], [DATABASE], UNSCRAPED),
    it_goes_with_the_custom_resource=([DATABASE, MONITOR], [], RETIRED),
)
def test_a_lost_target(before, after, harms):
    assert [harm for harm in compare(before, after).harms if harm != "unknown"] == harms
