"""What one Flux or Argo CD object may look at while it is rendered, and what it has looked at."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.sources.rendering import masking, remotes, secrets
from scrapeplan.sources.rendering.records import (
    AbsentError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    dumped,
    mapping,
    value_at,
)
from scrapeplan.sources.rendering.repository import Repository, url_key
from scrapeplan.sources.rendering.session import Session

BOOTSTRAP = "flux-system"
# Kinds whose controller writes a Secret that the files do not hold.
_SECRET_WRITERS = ("ExternalSecret", "SealedSecret", "SopsSecret", "OnePasswordItem")

_Answer = TypeVar("_Answer")


@dataclass
class Context:
    session: Session
    repository: Repository
    # The folder that the objects' paths start from.
    top: str
    about: Rendered
    # The other objects of its cluster that are known so far.
    objects: Mapping[Ref, Rendered]
    # What each function given to `derive` makes of those objects. The parts of a round share it.
    derived: dict[object, Any] = field(default_factory=dict)
    # The answer to each look-up. If one of them changes, the object is rendered again.
    found: dict[Ref, Rendered | None] = field(default_factory=dict)
    listed: dict[str, list[Rendered]] = field(default_factory=dict)
    answers: list[tuple[Callable[[Mapping[Ref, Rendered]], object], object]] = field(
        default_factory=list
    )
    # The values from Secrets that may decide scraping, and that it got stand-ins for.
    masked_settings: list[object] = field(default_factory=list)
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

    def derive(self, compute: Callable[[Mapping[Ref, Rendered]], _Answer]) -> _Answer:
        """Returns what `compute` makes of the cluster's objects.

        The object is rendered again if that changes, and does not become a child of what was read.
        """
        answer = _derived(compute, self.objects, self.derived)
        self.answers.append((compute, answer))
        return answer

    def is_current(self, objects: Mapping[Ref, Rendered], derived: dict[object, Any]) -> bool:
        """Whether each look-up would have the same answer among these objects."""
        if any(_derived(compute, objects, derived) != answer for compute, answer in self.answers):
            return False
        return all(
            _body(objects.get(ref)) == _body(each) for ref, each in self.found.items()
        ) and all(
            [each.body for ref, each in objects.items() if ref.kind == kind]
            == [*map(_body, before)]
            for kind, before in self.listed.items()
        )

    def entries(
        self, kind: str, name: str, is_optional: bool, values_key: str = ""
    ) -> dict[str, str] | None:
        """Returns the data of a ConfigMap or Secret. Raises if only a cluster can have it.

        A Secret's values are replaced by stand-ins. With `values_key`, only that entry of a
        Secret is returned, and it is YAML whose values are replaced one by one.
        """
        if is_optional and not self.find(kind, name):
            is_written = kind == "Secret" and any(self.find(e, name) for e in _SECRET_WRITERS)
            if not is_written:
                return None
        found = self.require(kind, name)
        if kind == "Secret" and found.template is not None:
            raise RenderError(f"{found.ref} is made by a chart, whose Secrets are not kept")
        entries = secrets.entries(found.body)
        if kind != "Secret":
            return entries
        return {
            key: self._masked(found.ref, key, text, is_yaml=bool(values_key))
            for key, text in entries.items()
            if values_key in ("", key)
        }

    def _masked(self, secret: Ref, key: str, text: str, is_yaml: bool) -> str:
        if secrets.ENCRYPTED in text:
            # Part of a SOPS file may be plain text. The digest lets an edit show.
            return f"{secrets.ENCRYPTED}{digest(text)}]"
        data = secrets.values_in(secret, text) if is_yaml else {key: text}
        settings = dict(masking.settings_in(data))
        wanted = set(settings.values())
        open_values = self.derive(partial(masking.open_among, wanted)) if wanted else set()
        masked = self.session.masks.mask(data, f"{secret}/{key}", open_values)
        self.masked_settings += [
            [path, value]
            for path, value in settings.items()
            if as_text(value_at(masked, path)) != value
        ]
        return dumped(masked).decode() if is_yaml else masked[key]

    def secret_settings(self) -> Rendering:
        """Returns a rendering that only records the settings for which stand-ins were rendered.

        What an edit to one of them does is not known, so such an edit counts as not rendered.
        """
        error = RenderError("a setting in one of its Secrets changed, and those are not read")
        name, fingerprint = f"{self.about.ref}#secrets", digest(self.masked_settings)
        return Rendering(revisions=[Unrendered(name, error, fingerprint)])

    def is_ours(self, url: str) -> bool:
        """Whether a git URL is that of this repository."""
        bootstrap = self.find("GitRepository", BOOTSTRAP, BOOTSTRAP)
        own = mapping(bootstrap.body, "spec").get("url") if bootstrap else None
        return remotes.is_ours(self.session, self.repository, url) or url_key(url) == url_key(
            str(own)
        )

    def repository_of(self, url: str, revision: str = "", is_range: bool = False) -> Repository:
        """Returns the files of a git repository. Start each path in it with `path` or `top_of`.

        The tree stands in for any revision of this repository. Another repository is fetched at
        the revision: a branch, a tag, a ref, a commit or, with `is_range`, a range of versions.
        """
        if self.is_ours(url):
            return self.repository
        return self.repository.with_tree(remotes.git_tree(self.session, url, revision, is_range))

    def top_of(self, repository: Repository) -> str:
        """Returns the folder that an object's paths start from."""
        return "." if repository.copies is not None else repository.fetched_top or self.top

    def path(self, repository: Repository, path: str) -> str:
        """Returns the place of a path that an object gives, which may start with a slash."""
        return repository.join(self.top_of(repository), path.lstrip("/"))

    def following(self, revision: object) -> Rendering:
        """Returns a rendering that only records the revision for which the tree stands in."""
        error = RenderError("it now follows another revision of this repository")
        return Rendering(revisions=[Unrendered("", error, digest(revision))])


def _derived(
    compute: Callable[[Mapping[Ref, Rendered]], _Answer],
    objects: Mapping[Ref, Rendered],
    known: dict[object, _Answer],
) -> _Answer:
    if compute not in known:
        known[compute] = compute(objects)
    return known[compute]


def _body(each: Rendered | None) -> Json | None:
    return each.body if each else None
