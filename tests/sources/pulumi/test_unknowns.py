"""Which unknown values of a preview keep an object from being judged."""

from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import Origin
from scrapeplan.sources.pulumi import unknowns
from scrapeplan.sources.pulumi.objects import Declared, Manifest
from tests.builders import rows, service, service_monitor

NOT_JUDGED = "service/shop/web is not judged: metadata.labels.build is not known until `pulumi up`"


@rows("selected_on, reasons", that_label=("build", [NOT_JUDGED]), another_label=("app", []))
def test_a_selector_counts_even_if_it_is_new_and_declared_later(selected_on, reasons):
    bodies = [
        service(labels={"build": UNKNOWN}),
        service_monitor(selector={"matchLabels": {selected_on: "1"}}),
    ]
    preview = [Manifest(body, Origin("", lambda _: 1), body["kind"]) for body in bodies]
    (program,) = unknowns.with_unknowns_held([Declared(after=preview)], ([], []), None)
    assert [unread.reason for unread in program.unread] == reasons
