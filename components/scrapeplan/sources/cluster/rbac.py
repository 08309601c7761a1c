"""What the current credentials may write, as the API server tells it."""

from collections.abc import Iterable
from functools import cache, partial

from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.cluster.api import Api


def unwritable(refs: Iterable[Ref]) -> list[Ref]:
    """A preview is green for these whatever they hold: the provider ignores a refused dry run."""
    may_apply = cache(partial(Api().may, "patch"))
    return [e for e in refs if not (may_apply(e.kind, "") or may_apply(e.kind, e.namespace))]
