from scrapeplan.rules.alertmanager import matchers
from tests.builders import rows

SYNTAX = rows(
    "text, expected",
    bare=("a=b", [("a", "=", "b")]),
    spaced=(' a !~ "b|c" ', [("a", "!~", "b|c")]),
    bare_with_spaces=("a = b c", [("a", "=", "b c")]),
    braces_and_last_comma=('{a="b", c!=d, }', [("a", "=", "b"), ("c", "!=", "d")]),
    comma_in_quotes=('a="b,c"', [("a", "=", "b,c")]),
    escapes=(r'a="\"\\\n"', [("a", "=", '"\\\n')]),
    single_backslash=(r'a=~"\d+"', [("a", "=~", r"\d+")]),
    last_backslash=("a=b\\", [("a", "=", "b\\")]),
    two_equals_signs=("a==b", [("a", "=", "=b")]),
    single_quotes_are_text=("a='b'", [("a", "=", "'b'")]),
    empty_value=("a=", [("a", "=", "")]),
    nothing=("{}", []),
    dotted_label=("app.kind=b", [("app.kind", "=", "b")]),
    quoted_label=('{"a b"="c", d=e}', [("a b", "=", "c"), ("d", "=", "e")]),
    no_operator=("a", None),
    colon=("a: b", None),
    open_quote=('a="b', None),
    inner_quote=('a=b"c"', None),
    two_commas=("a=b,,c=d", None),
    comma_in_a_bare_value=("a=~b{1,2}", None),
)


@SYNTAX
def test_syntax(text, expected):
    assert matchers.parse(text, allows_utf8=True) == expected


def test_the_classic_parser_takes_no_dotted_label():
    assert matchers.parse("app.kind=b", allows_utf8=False) is None
