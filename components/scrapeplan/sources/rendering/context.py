"""What one Flux or Argo CD object may look at while it is rendered, and what it has looked at."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.records import (
    AbsentError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    mapping,
)
from scrapeplan.sources.rendering.repository import Repository, url_key
from scrapeplan.sources.rendering.session import Session

BOOTSTRAP = "flux-system"
# Kinds whose controller writes a Secret that the files do not hold.
_SECRET_WRITERS = ("ExternalSecret", "SealedSecret", "SopsSecret", "OnePasswordItem")


@dataclass
class Context:
    session: Session
    repository: Repository
    # The folder that the objects' paths start from.
    top: str
    about: Rendered
    # The other objects of its cluster that are known so far.
    objects: Mapping[Ref, Rendered]
    # The answer to each look-up. If one of them changes, the object is rendered again.
    found: dict[Ref, Rendered | None] = field(default_factory=dict)
    listed: dict[str, list[Rendered]] = field(default_factory=dict)
    # What it was rendered without.
    doubts: list[RenderError] = field(default_factory=list)

    def find(self, kind: str, name: str, namespace: str = "") -> Rendered | None:
        ref = Ref(kind, namespace or self.about.ref.namespace, name)
        self.found[ref] = self.objects.get(ref)
        return self.found[ref]

    def require(self, kind: str, name: str, namespace: str = "") -> Rendered:
        if found := self.find(kind, name, namespace):
            return found
        ref = Ref(kind, namespace or self.about.ref.namespace, name)
        raise AbsentError(f"{ref} is not in the files", ref)

    def of_kind(self, kind: str) -> list[Rendered]:
        self.listed[kind] = [each for ref, each in self.objects.items() if ref.kind == kind]
        return self.listed[kind]

    def is_current(self, objects: Mapping[Ref, Rendered]) -> bool:
        """Whether each look-up would have the same answer among these objects."""
        return all(
            _body(objects.get(ref)) == _body(each) for ref, each in self.found.items()
        ) and all(
            [each.body for ref, each in objects.items() if ref.kind == kind]
            == [*map(_body, before)]
            for kind, before in self.listed.items()
        )

    def entries(self, kind: str, name: str, is_optional: bool) -> dict[str, str] | None:
        """Returns the data of a ConfigMap or Secret. Raises if only a cluster can have it."""
        if is_optional and not self.find(kind, name):
            is_written = kind == "Secret" and any(self.find(e, name) for e in _SECRET_WRITERS)
            if not is_written:
                return None
        found = self.require(kind, name)
        if kind == "Secret" and found.template is not None:
            raise RenderError(f"{found.ref} is made by a chart, whose Secrets are not kept")
        self.session.secrets.update(secrets.values_of([found.body]))
        return secrets.entries(found.body)

    def is_ours(self, url: str) -> bool:
        """Whether a git URL is that of this repository."""
        bootstrap = self.find("GitRepository", BOOTSTRAP, BOOTSTRAP)
        own = mapping(bootstrap.body, "spec").get("url") if bootstrap else None
        return url_key(url) in self.repository.remotes or url_key(url) == url_key(str(own))

    def require_ours(self, url: str) -> None:
        if not self.is_ours(url):
            shown = re.sub(r"(?<=://)[^/]*@", "", url)
            raise RenderError(f"it is in another repository, {shown}, which is no git remote here")

    def path(self, repository: Repository, path: str) -> str:
        """Returns the place of a path that an object gives, which may start with a slash."""
        return repository.join("." if repository.copies is not None else self.top, path.lstrip("/"))

    def following(self, revision: object) -> Rendering:
        """Returns a rendering that only records the revision for which the tree stands in."""
        error = RenderError("it now follows another revision of this repository")
        return Rendering(revisions=[Unrendered("", error, digest(revision))])


def _body(each: Rendered | None) -> Json | None:
    return each.body if each else None
