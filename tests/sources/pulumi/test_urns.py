from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.pulumi import urns


def test_a_target_is_in_the_stack_and_project_of_its_component():
    component = "urn:pulumi:prod::monitors::scrapeplan:index:StackMonitors::all"
    assert urns.target_pattern(component, urns.planned(Ref("Service", "shop", "web"), True)) == (
        "urn:pulumi*:prod::monitors::"
        "scrapeplan:index:StackMonitors$kubernetes:core/v1:ServicePatch::shop/web"
    )
