"""What one Flux or Argo CD object may look at while it is rendered, and what it has looked at."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.deployers import secret_placeholders
from scrapeplan.sources.rendering.records import (
    AbsentError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    json_bytes,
    mapping,
    value_at,
)
from scrapeplan.sources.rendering.remote import git_and_urls
from scrapeplan.sources.rendering.repository import Repository, url_key
from scrapeplan.sources.rendering.session import Session

BOOTSTRAP = "flux-system"
# Kinds whose controller writes a Secret that the files do not hold.
_SECRET_WRITERS = ("ExternalSecret", "SealedSecret", "SopsSecret", "OnePasswordItem")

_Answer = TypeVar("_Answer")


@dataclass
class DeployerContext:
    """The inputs for rendering one Flux or Argo CD object, and a record of its look-ups."""

    session: Session
    repository: Repository
    # The folder that the objects' paths start from.
    top: str
    # The Flux or Argo CD object that is being rendered.
    about: Rendered
    # The other objects of the same cluster that are known so far.
    objects: Mapping[Ref, Rendered]
    # Cached results of `derive`, shared by all objects that are rendered in one round.
    derived: dict[object, Any] = field(default_factory=dict)
    # The results of `find`, `of_kind` and `derive`. If one changes, `about` is rendered again.
    found: dict[Ref, Rendered | None] = field(default_factory=dict)
    listed: dict[str, list[Rendered]] = field(default_factory=dict)
    answers: list[tuple[Callable[[Mapping[Ref, Rendered]], object], object]] = field(
        default_factory=list
    )
    # Values from Secrets that may affect scraping, and that were replaced by stand-ins.
    masked_settings: list[object] = field(default_factory=list)
    # An error for each input that was unavailable, and that rendering went on without.
    doubts: list[RenderError] = field(default_factory=list)

    def find(self, kind: str, name: str, namespace: str = "") -> Rendered | None:
        """Looks up an object of the cluster, by default in the namespace of `about`."""
        ref = Ref(kind, namespace or self.about.ref.namespace, name)
        self.found[ref] = self.objects.get(ref)
        return self.found[ref]

    def require(self, kind: str, name: str, namespace: str = "") -> Rendered:
        """Like `find`, but raises AbsentError if the files do not define the object."""
        if resource := self.find(kind, name, namespace):
            return resource
        ref = Ref(kind, namespace or self.about.ref.namespace, name)
        raise AbsentError(f"{ref} is not in the files", ref)

    def of_kind(self, kind: str) -> list[Rendered]:
        """Returns the cluster's objects of one kind, and records the look-up."""
        self.listed[kind] = [obj for ref, obj in self.objects.items() if ref.kind == kind]
        return self.listed[kind]

    def derive(self, compute: Callable[[Mapping[Ref, Rendered]], _Answer]) -> _Answer:
        """Returns `compute(objects)`, cached for the round.

        `about` is rendered again if the result changes. Unlike with `find`, the objects that
        `compute` reads do not become parents of what is rendered.
        """
        answer = _compute_once(compute, self.objects, self.derived)
        self.answers.append((compute, answer))
        return answer

    def is_current(self, objects: Mapping[Ref, Rendered], derived: dict[object, Any]) -> bool:
        """Whether each look-up would have the same answer among these objects."""
        if any(
            _compute_once(compute, objects, derived) != answer for compute, answer in self.answers
        ):
            return False
        if any(_body(objects.get(ref)) != _body(before) for ref, before in self.found.items()):
            return False
        for kind, listed_before in self.listed.items():
            bodies = [obj.body for ref, obj in objects.items() if ref.kind == kind]
            if bodies != [obj.body for obj in listed_before]:
                return False
        return True

    def entries(
        self, kind: str, name: str, is_optional: bool, values_key: str = ""
    ) -> dict[str, str] | None:
        """Returns the data of a ConfigMap or Secret. Raises if only a cluster can have it.

        A Secret's values are replaced by stand-ins. With `values_key`, only that entry of a
        Secret is returned, and it is YAML whose values are replaced one by one.
        """
        if is_optional and not self.find(kind, name):
            is_written = kind == "Secret" and any(
                self.find(writer, name) for writer in _SECRET_WRITERS
            )
            if not is_written:
                return None
        resource = self.require(kind, name)
        if kind == "Secret" and resource.template is not None:
            raise RenderError(f"{resource.ref} is made by a chart, whose Secrets are not kept")
        entries = secrets.entries(resource.body)
        if kind != "Secret":
            return entries
        return {
            key: self._masked(resource.ref, key, text, is_yaml=bool(values_key))
            for key, text in entries.items()
            if values_key in ("", key)
        }

    def _masked(self, secret: Ref, key: str, text: str, is_yaml: bool) -> str:
        """Returns one entry of a Secret with its values replaced by stand-ins."""
        if secrets.ENCRYPTED in text:
            # Part of a SOPS file may be plain text. The digest lets an edit show.
            return f"{secrets.ENCRYPTED}{digest(text)}]"
        data = secrets.values_in(secret, text) if is_yaml else {key: text}
        settings = dict(secret_placeholders.settings_in(data))
        wanted = set(settings.values())
        open_values = (
            self.derive(partial(secret_placeholders.public_values_among, wanted))
            if wanted
            else set()
        )
        masked = self.session.masks.mask(data, f"{secret}/{key}", open_values)
        self.masked_settings += [
            [path, value]
            for path, value in settings.items()
            if as_text(value_at(masked, path)) != value
        ]
        return json_bytes(masked).decode() if is_yaml else masked[key]

    def secret_settings(self) -> Rendering:
        """Returns an empty rendering with a fingerprint of the masked Secret values.

        The effect of editing such a value is unknown, so `diff` reports the edit as not rendered.
        """
        error = RenderError("a setting in one of its Secrets changed, and those are not read")
        name, fingerprint = f"{self.about.ref}#secrets", digest(self.masked_settings)
        return Rendering(revisions=[Unrendered(name, error, fingerprint)])

    def is_ours(self, url: str) -> bool:
        """Whether a git URL is that of this repository."""
        bootstrap = self.find("GitRepository", BOOTSTRAP, BOOTSTRAP)
        own = mapping(bootstrap.body, "spec").get("url") if bootstrap else None
        return git_and_urls.is_ours(self.session, self.repository, url) or url_key(url) == url_key(
            str(own)
        )

    def repository_of(self, url: str, revision: str = "", is_range: bool = False) -> Repository:
        """Returns the files of a git repository. Start each path in it with `path` or `top_of`.

        The tree stands in for any revision of this repository. Another repository is fetched at
        the revision: a branch, a tag, a ref, a commit or, with `is_range`, a range of versions.
        """
        if self.is_ours(url):
            return self.repository
        return self.repository.with_tree(
            git_and_urls.git_tree(self.session, url, revision, is_range)
        )

    def top_of(self, repository: Repository) -> str:
        """Returns the folder that an object's paths start from."""
        return "." if repository.copies is not None else repository.fetched_top or self.top

    def path(self, repository: Repository, path: str) -> str:
        """Returns the repository path for an object's `path`, which may start with a slash."""
        return repository.join(self.top_of(repository), path.lstrip("/"))

    def following(self, revision: object) -> Rendering:
        """Returns an empty rendering that records which git revision the object follows.

        The checked-out tree is rendered for any revision, so `diff` reports a changed revision as
        not rendered.
        """
        error = RenderError("it now follows another revision of this repository")
        return Rendering(revisions=[Unrendered("", error, digest(revision))])


def _compute_once(
    compute: Callable[[Mapping[Ref, Rendered]], _Answer],
    objects: Mapping[Ref, Rendered],
    known: dict[object, Any],
) -> _Answer:
    if compute not in known:
        known[compute] = compute(objects)
    return cast(_Answer, known[compute])


def _body(obj: Rendered | None) -> Json | None:
    return obj.body if obj else None
