"""What a row of the table of operators consists of.

A *field* is a dotted path into the custom resource, or into a linked one if it starts with that
link's alias. Several fields are separated by spaces.

In names, labels and specs, `{FIELD}` stands for a field's value, and `{FIELD:80}` gives it a
default. A `when` lists conditions that must all hold: `FIELD` is set, `!FIELD` is not, or
`FIELD=VALUE`. A mapping inside a spec may have a `when` of its own.
"""

from typing import NamedTuple

from scrapeplan.inventory.resources import Json, Labels


class Made(NamedTuple):
    """An object that an operator makes."""

    # Service, a kind of monitor, Deployment, or Pod for pods that reports name after the custom
    # resource. For a Deployment or a Pod, `labels` and `spec` are those of the pods.
    kind: str
    name: str
    labels: Labels
    spec: Json
    # The custom resource's fields that hold more labels for the object. A later field wins over
    # an earlier one, and `labels` wins over all.
    labels_from: str = ""
    when: str = ""
    # If set, the name ends in a dash and the first 8 digits of this text's SHA-256.
    hash_of: str = ""


class Link(NamedTuple):
    """A reference to a second resource that also decides what is made."""

    # Of several links with one alias, the first whose name is set counts.
    alias: str
    # `GROUP/KIND`
    type: str
    name: str
    # Empty for a cluster-wide kind.
    namespace: str = ""


class Row(NamedTuple):
    """The pods, Services and monitors that an operator creates for one kind of custom resource.

    `own_labels` and `unmodelled` are regexes for what a monitor asks for: a label as `KEY=VALUE`,
    or a port as `port=NAME`.
    """

    # `GROUP/KIND`
    type: str
    # The repository, version and files that the row follows.
    upstream: str
    made: tuple[Made, ...]
    # The labels by which a selector shows that it is meant for these objects.
    own_labels: str
    # The labels and ports that may exist though `made` lacks them.
    unmodelled: str = ""
    # The fields with labels that may reach the pods, depending on what the row does not read.
    possible_labels: str = ""
    # The fields with which the pods may have any label or port.
    patches: str = ""
    # The fields that can end a scrape in a way that `made` does not show.
    unjudged: str = ""
    # The fields that have no effect on scraping, though they speak of ports or labels.
    no_effect: str = ""
    # A regex for the operator's other `GROUP/KIND`s that make no pod or Service.
    kinds_without_pods: str = ""
    links: tuple[Link, ...] = ()
    when: str = ""
    # Set if the pods run in the operator's namespace: its Deployment's name and usual namespace.
    operator_deployment: tuple[str, str] | None = None
