"""A refusal, or a part that is not rendered, costs the members of a shared monitor nothing."""

from dataclasses import replace

from scrapeplan.admission import Admission
from scrapeplan.inventory import sharing
from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.resources import Location
from tests.builders import rows
from tests.pipeline.test_handover import EACH, SERVICE, Cluster, short


class Refusing(Cluster):
    """Refuses the writes in `refused`: `+shared`, `~b`, `-a` and so on, by the name's start."""

    refused = ()

    def may(self, *_):
        return True

    def quotas(self, _):
        return []

    def dry_run(self, ref, body, _):
        sign = "-" if body is None else "~" if self.live.get(ref) else "+"
        is_refused = sign + ref.name.partition("-")[0] in self.refused
        return (422, "no") if is_refused else (200, "")

    def plan(self, requests, **settings):
        inputs = self.inputs(requests, **settings)
        self.last = Admission(lambda: self).make_plan(inputs, self.states.get("us"))
        return self.last

    def steps(self, plan, order=sorted):
        """Pulumi is told to ignore changes to what is refused. It would fail on the rest."""
        steps = super().steps(plan, order)
        assert not any(ref in plan.refused and not (e and self.live.get(ref)) for ref, e in steps)
        return [step for step in steps if step[0] not in plan.refused]

    def held(self):
        found = (each.object for each in self.last.findings if each.check == "plan/refused")
        return " ".join(sorted(each.name.partition("-")[0] for each in found))


BOTH = "a@30s b@30s"


@rows(
    "before, after, refused, writes, held, scraped",
    a_new_member=("plain", "plain plain plain", "+b", "+S", "b", "a@30s c@30s"),
    a_moving_member=("plain plain", "fast fast", "~b", "+M ~S ~M", "b", "a@15s b@30s"),
    a_leaving_member=("plain plain", "none none", "-b", "-S", "b", "b@30s"),
    a_new_monitor=("plain plain", "plain fast plain", "+shared", "+S", "b", BOTH + " c@30s"),
    the_old_monitors_delete=("plain plain", "fast fast", "-shared", "", "a b", BOTH),
    letting_a_member_go=("plain plain", "plain fast plain", "~shared", "+S", "b", BOTH + " c@30s"),
    letting_it_go_to_its_own=("plain plain", "plain own", "~shared", "", "b", BOTH),
)
def test_a_refusal_holds_only_whom_it_concerns(before, after, refused, writes, held, scraped):
    cluster = Refusing()
    cluster.up(before)
    cluster.refused = [refused]
    assert (short(cluster.up(after)), cluster.held()) == (writes, held)
    assert (cluster.scraped(), cluster.up(after)) == (scraped.split(), "")


def test_a_refused_label_holds_every_member():
    cluster = Refusing()
    cluster.up("plain plain")
    cluster.refused = ["~shared"]
    assert (cluster.up("plain plain", monitorLabels={"r": "1"}), cluster.held()) == ("", "a b")


def test_a_refused_tidying_of_the_selector_holds_no_member():
    cluster = Refusing()
    cluster.up("plain plain")
    cluster.up("plain fast")
    cluster.refused = ["~shared"]
    assert (short(cluster.up("plain none plain")), cluster.held()) == ("+S -S -M", "shared")
    assert cluster.scraped() == ["a@30s", "c@30s"]


def test_a_monitor_with_no_members_stays_if_its_delete_is_refused():
    cluster = Refusing()
    cluster.up("plain")
    cluster.take("us", cluster.live.of_kind(SERVICE)[0].ref, None)
    cluster.refused = ["-shared"]
    assert (cluster.up("none"), cluster.held()) == ("", "shared")


class Unrendered(Cluster):
    is_whole = True

    def inputs(self, requests, **settings):
        inputs = super().inputs(requests, **settings)
        unread = () if self.is_whole else (Unread(Location(), "no chart"),)
        return replace(inputs, sources=replace(inputs.sources, unread=unread))


@rows(
    "earlier, layout, after, scraped",
    a_member_is_unseen=(["plain plain"], {}, "plain none", BOTH),
    an_unseen_one_has_moved=(["plain plain", "plain fast"], {}, "plain none", "a@30s b@15s"),
    the_last_moves=(["plain plain"], {}, "fast fast", "a@15s b@15s"),
    one_moves_and_one_is_unseen=(["plain plain"], {}, "fast none", "a@15s b@30s"),
    a_switch=(["plain plain"], EACH, "plain plain", BOTH),
)
def test_while_nothing_is_deleted_nothing_is_scraped_twice(earlier, layout, after, scraped):
    cluster = Unrendered()
    for requests in earlier:
        cluster.up(requests, **layout)
    cluster.is_whole = False
    assert "-" not in cluster.up(after)
    assert (cluster.scraped(), cluster.up(after)) == (scraped.split(), "")
    cluster.is_whole = True
    cluster.up(after)
    assert all(map(sharing.is_shared, cluster.live.of_kind("ServiceMonitor")))
