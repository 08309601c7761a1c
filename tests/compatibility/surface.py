"""What users' programs and files may rely on, read from the code, and the rules for changing it.

`python -m tests.compatibility.surface` adds what is new to released.json. It removes nothing.
"""

import inspect
import json
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import typer.main

import scrapeplan
from scrapeplan.cli import running
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.specs import Monitor
from scrapeplan.pipeline.check_ids import all_checks
from scrapeplan.settings import Settings
from tests.compatibility import outputs

RELEASED = Path(__file__).with_name("released.json")

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__next__")


def today():
    """Each public name, such as "command check > --output", with what is promised about it."""
    return {
        **dict(commands(running.application([]))),
        **dict(e for name in scrapeplan.__all__ for e in python(name, getattr(scrapeplan, name))),
        **dict(fields("settings", Settings)),
        **dict(fields("spec", Monitor)),
        **{f"check {name}": {} for name in all_checks()},
        **{f"convention {each.name}": {} for each in CONVENTIONS},
        **outputs.keys(),
    }


def breaks(released, now):
    """A sentence for each change from `released` to `now` that could break a user."""
    found = [f"{name} is gone" for name in released if name not in now]
    for name, facts in now.items():
        if name in released:
            found += [f"{name} {change}" for change in _changes(released[name], facts)]
        elif facts.get("required") and name.rpartition(" > ")[0] in released:
            found.append(f"{name} is new and required")
    return sorted(found)


def _changes(old, new):
    if new.get("required") and not old.get("required"):
        yield "is now required"
    for fact in ("default", "position", "value"):
        if fact in old and new.get(fact) != old[fact]:
            yield f"had the {fact} {json.dumps(old[fact])}, and has {json.dumps(new.get(fact))}"
    for fact in ("spellings", "types", "usage"):
        yield from (f"lost {each}" for each in old.get(fact, ()) if each not in new.get(fact, ()))
    if "choices" in new and "choices" not in old:
        yield "is now limited to some choices"
    elif "choices" in new:
        yield from (f"lost the choice {e}" for e in old["choices"] if e not in new["choices"])
    for bounds, stricter in ((_LOWER_BOUNDS, max), (_UPPER_BOUNDS, min)):
        for bound in (each for each in bounds if each in new):
            if bound not in old or stricter(old[bound], new[bound]) != old[bound]:
                yield f"has a stricter {bound}"


def commands(application):
    for name, command in typer.main.get_command(application).commands.items():
        yield f"command {name}", {}
        hints = get_type_hints(inspect.unwrap(command.callback))
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            facts = {"required": True} if each.required else {"default": each.default}
            if choices := _choices(hints[each.name]):
                facts["choices"] = sorted(choices)
            if each in arguments:
                yield f"command {name} > argument {arguments.index(each) + 1}", facts
                continue
            usage = ["use as a switch" if each.is_flag else "use with a value"]
            facts["usage"] = usage + ["repeated use"] * each.multiple
            # A flag that is renamed keeps its old name as a second one, so each has an entry.
            spellings = sorted([*each.opts, *each.secondary_opts])
            for flag in (flag for flag in spellings if flag.startswith("--")):
                yield f"command {name} > {flag}", facts | {"spellings": spellings}


def _choices(hint):
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for each in get_args(hint) for choice in _choices(each)]


def python(name, value):
    """A function or class, its parameters, and a class's public bases and members."""
    if not inspect.isclass(value):
        yield f"python {name}", {}
        yield from _parameters(f"python {name}()", value)
        return
    bases = (each for each in value.__mro__[1:-1] if not _is_ours(each))
    yield f"python {name}", {"types": sorted(each.__name__ for each in bases)}
    if _is_ours(value.__init__) and not (value.__init__.__doc__ or "").startswith("Not public"):
        yield from _parameters(f"python {name}()", value)
    for owner in filter(_is_ours, value.__mro__):
        for member in sorted({*vars(owner), *inspect.get_annotations(owner)}):
            if member in _PROTOCOLS or not member.startswith("_"):
                yield f"python {name}.{member}", {}
            if inspect.isfunction(method := vars(owner).get(member)) and member[0] != "_":
                yield from _parameters(f"python {name}.{member}()", method)


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == scrapeplan.__name__


def _parameters(name, function):
    yield name, {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name == "self" or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        facts = (
            {"required": True} if each.default is each.empty else {"default": repr(each.default)}
        )
        if each.kind != each.KEYWORD_ONLY:
            facts["position"] = position
        if each.kind != each.POSITIONAL_ONLY:
            facts["usage"] = ["use by keyword"]
        yield f"{name} > {each.name}", facts


def fields(name, model):
    """A pydantic model's fields at every depth. `[]` is a list's item and `*` a mapping's value."""
    schema = model.model_json_schema()

    def alternatives(node):
        if "$ref" in node:
            return alternatives(schema["$defs"][node["$ref"].rpartition("/")[2]])
        if isinstance(node.get("type"), list):
            return [node | {"type": each} for each in node["type"]]
        inner = [found for each in node.get("anyOf", ()) for found in alternatives(each)]
        return inner or [node]

    def walk(name, node, is_required=False):
        shapes = [each for each in alternatives(node) if each.get("type") != "null"]
        facts = {"required": True} if is_required else {}
        facts |= {"default": node["default"]} if node.get("default") is not None else {}
        facts["types"] = sorted({each.get("type", "any") for each in shapes})
        choices = [each.get("enum") or [each.get("const")] for each in shapes]
        if [None] not in choices:
            facts["choices"] = sorted(choice for each in choices for choice in each)
        for each in (node, *shapes):
            facts |= {key: each[key] for key in (*_LOWER_BOUNDS, *_UPPER_BOUNDS) if key in each}
        yield name, facts
        for each in shapes:
            for key, inner in each.get("properties", {}).items():
                yield from walk(f"{name} > {key}", inner, key in each.get("required", ()))
            parts = {"[]": "items", "*": "additionalProperties", "(keys)": "propertyNames"}
            for step, keyword in parts.items():
                if isinstance(each.get(keyword), dict):
                    yield from walk(f"{name} > {step}", each[keyword])

    return walk(name, schema)


def released():
    return json.loads(RELEASED.read_text())


def record():
    before, now = released(), today()
    if found := breaks(before, now):
        sys.exit("\n".join(["Nothing was recorded, because these break the release:", *found]))
    # One name a line, so that branches merge.
    lines = (f"{json.dumps(name)}: {json.dumps(now[name], sort_keys=True)}" for name in sorted(now))
    RELEASED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Added {len(now) - len(before)} names to {RELEASED.name}.")


if __name__ == "__main__":
    record()
