"""What the current credentials may write, as the API server tells it."""

from collections.abc import Iterable
from functools import cache

from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.api import Api

_GROUP = "authorization.k8s.io/v1"


class _Reviewer(Api):
    def may_apply(self, kind: str, namespace: str) -> bool:
        """Anyone may ask this, and nothing is stored. An empty namespace stands for all."""
        asked = {
            "verb": "patch",
            "group": kinds.group_of(kinds.KINDS[kind].api_version),
            "resource": kinds.KINDS[kind].plural,
            "namespace": namespace,
        }
        review = {"apiVersion": _GROUP, "kind": "SelfSubjectAccessReview"}
        review_path = f"/apis/{_GROUP}/selfsubjectaccessreviews"
        answer = self._request(
            "POST", review_path, body=review | {"spec": {"resourceAttributes": asked}}
        )
        return bool(answer.get("status", {}).get("allowed"))


def unwritable(refs: Iterable[Ref]) -> list[Ref]:
    """A preview is green for these whatever they hold: the provider ignores a refused dry run."""
    may_apply = cache(_Reviewer().may_apply)
    return [e for e in refs if not (may_apply(e.kind, "") or may_apply(e.kind, e.namespace))]
