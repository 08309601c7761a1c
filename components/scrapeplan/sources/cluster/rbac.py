"""What the current credentials may write, as the API server tells it."""

from collections.abc import Iterable
from functools import cache, partial

from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.cluster.api import Api


def unwritable(refs: Iterable[Ref]) -> list[Ref]:
    """Returns the objects that RBAC does not let the credentials patch.

    A preview is green for these whatever they hold: the provider ignores a refused dry run.
    """
    may_apply = cache(partial(Api().may, "patch"))
    return [
        ref for ref in refs if not (may_apply(ref.kind, "") or may_apply(ref.kind, ref.namespace))
    ]
