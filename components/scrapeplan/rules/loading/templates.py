"""Faults that Go's `text/template` finds when it parses an alert's label or annotation.

It knows the common ones, and says nothing of a template that it is unsure about.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from scrapeplan.rules.promql import lexing

_FUNCTIONS = frozenset(
    # Those of text/template, and then those of Prometheus's `template.NewTemplateExpander`.
    """and call eq ge gt html index js le len lt ne not or print printf println slice urlquery
    args externalURL first graphLink humanize humanize1024 humanizeDuration humanizePercentage
    humanizeTimestamp label match now parseDuration pathPrefix query reReplaceAll safeHtml
    sortByLabel stripDomain stripPort strvalue tableLink title toDuration toLower toTime toUpper
    urlQueryEscape value""".split()  # noqa: SIM905
)
_OPENERS = frozenset({"block", "define", "if", "range", "with"})
_KEYWORDS = _OPENERS | {"break", "continue", "else", "end", "false", "nil", "template", "true"}
_VARIABLES = frozenset({"$", "$externalLabels", "$externalURL", "$labels", "$value"})

_START = re.compile(r"\{\{(?:-\s)?")
_COMMENT = re.compile(r"/\*.*?\*/(?:\s-)?\}\}", re.DOTALL)
_TOKEN = re.compile(
    rf"(?P<end>(?:\s-)?\}}\}})|(?P<space>\s)|(?P<string>{lexing.STRING})"
    r"|(?P<number>[-+]?\.?[0-9](?:[eEpP][-+]|[\w.])*)|(?P<word>[$.]\w*|\w+)|(?P<mark>:=|[|(),=])"
)
# What may follow a name, as in the lexer's `atTerminator`.
_TERMINATOR = re.compile(r"[\s.,|:()]|\}\}|$")


@lru_cache(maxsize=65_536)
def fault(template: str) -> str | None:
    """Returns why `rulefmt.testTemplateParsing` would refuse the template, if it would."""
    # The variables of each open block, the outermost first.
    scopes = [set(_VARIABLES)]
    try:
        for action in _actions(template):
            _check_action(action, scopes)
    except ValueError as error:
        return str(error)
    return "an if, range or with lacks its {{ end }}" if len(scopes) > 1 else None


def _actions(template: str) -> Iterator[list[str]]:
    """Yields the tokens of each `{{ … }}` action. Raises ValueError if one cannot be read."""
    position = 0
    while start := _START.search(template, position):
        position, tokens = start.end(), []
        if comment := _COMMENT.match(template, position):
            position = comment.end()
            continue
        while (token := _TOKEN.match(template, position)) and token.lastgroup != "end":
            position = token.end()
            if token.lastgroup == "word" and not _TERMINATOR.match(template, position):
                raise ValueError(f'bad character "{template[position]}" after {token[0]}')
            if token[0][0] == '"':
                lexing.unquoted(token[0])
            if token.lastgroup != "space":
                tokens.append(token[0])
        if token is None:
            rest = template[position:]
            raise ValueError(f'unexpected "{rest[0]}" in an action' if rest else "unclosed action")
        position = token.end()
        yield tokens


def _check_action(action: list[str], scopes: list[set[str]]) -> None:
    """Raises ValueError for a faulty action, and updates the variables in `scopes`."""
    if not action or action in (["if"], ["range"], ["with"]):
        raise ValueError("an action lacks its value")
    if action.count("(") != action.count(")"):
        raise ValueError("unbalanced parentheses")
    if action[0] in ("else", "end") and len(scopes) == 1:
        raise ValueError(f"unexpected {{{{ {action[0]} }}}}")
    if action[0] == "end":
        scopes.pop()
    elif action[0] in _OPENERS:
        scopes.append(set())
    assignment = next((i for i, token in enumerate(action) if token in (":=", "=")), 0)
    scopes[-1].update(action[:assignment])
    for token in action[assignment:]:
        if token[0] == "$" and not any(token in scope for scope in scopes):
            raise ValueError(f'undefined variable "{token}"')
        if token.isidentifier() and token not in _FUNCTIONS and token not in _KEYWORDS:
            raise ValueError(f'function "{token}" not defined')
