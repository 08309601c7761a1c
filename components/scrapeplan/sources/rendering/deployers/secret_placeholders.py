"""Stand-ins for the values that Flux takes from Secrets, so that no program gets the real ones.

A value keeps its real text only if that gives nothing away: it is a switch, a port or the like,
or the files have it in the open too. So a stand-in matches no label or port name, just as its
value matches none, and equal values share one stand-in.
"""

import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from scrapeplan.inventory.resources import FieldPath, Ref, as_text
from scrapeplan.sources.rendering.records import Rendered, digest, leaves

_STAND_IN = re.compile(r"/?redacted-[0-9a-f]{8}")
_CREDENTIAL_NAME = re.compile(
    r"(?i)(pass(word|wd|phrase)?|pwd?|token|secret|key|credentials?|salt|dsn|\bpin|otp)s?$"
)
_SWITCH = re.compile(r"(?i)true|false|null|")
_PLAIN_SETTING = re.compile(
    r"\d{1,5}|(\d{1,4}(ms|[smhd]))+|https?|TCP|UDP|ClusterIP|None|/metrics"
    r"|replace|keep|drop|keepequal|dropequal|hashmod|labelmap|labeldrop|labelkeep|(lower|upper)case"
)
_WORD = re.compile(r"[\w./:-]+")
_VALUES_OF = WeakKeyDictionary[Rendered, set[str]]()


def is_credential(path: FieldPath) -> bool:
    """Returns whether a value's key, such as `db.password`, says that it is a credential."""
    name = next((step for step in reversed(path) if isinstance(step, str)), "")
    return bool(_CREDENTIAL_NAME.search(name.replace("_", "-")))


def needs_stand_in(path: FieldPath, value: Any) -> bool:
    """Returns whether a scalar could be a secret, unless the files have it in the open."""
    if isinstance(value, dict | list) or value is None or _SWITCH.fullmatch(as_text(value).strip()):
        return False
    return is_credential(path) or not _PLAIN_SETTING.fullmatch(as_text(value).strip())


def settings_in(data: Any) -> Iterator[tuple[FieldPath, str]]:
    """Yields the values that need a stand-in and are no credential. They may decide scraping."""
    for path, value in leaves(data):
        if needs_stand_in(path, value) and not is_credential(path):
            yield path, as_text(value)


def public_values_among(values: set[str], objects: Mapping[Ref, Rendered]) -> set[str]:
    """Returns those of the values that also occur in an object that is not a Secret."""
    return {value for rendered in objects.values() for value in values & _open_values(rendered)}


def _open_values(rendered: Rendered) -> set[str]:
    """Returns every scalar of an object as text, cached. A Secret has none."""
    if rendered not in _VALUES_OF:
        body = {} if rendered.ref.kind == "Secret" else rendered.body
        _VALUES_OF[rendered] = {as_text(value) for _, value in leaves(body)}
    return _VALUES_OF[rendered]


def has_stand_in(text: str) -> bool:
    return bool(_STAND_IN.search(text))


@dataclass
class Masks:
    """The stand-ins of one run. Both sides of a `diff` share them."""

    # By the real value. A stand-in derives from where its value was first seen, not from the value.
    _stand_ins: dict[str, str] = field(default_factory=dict)
    # The real text of each stand-in that is not for a credential.
    _settings: dict[str, str] = field(default_factory=dict)
    _open_values: set[str] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def mask(self, data: Any, secret_name: str, open_values: Collection[str]) -> Any:
        """Returns a Secret's data with stand-ins. `open_values` are those that are no secret."""

        def masked(path: FieldPath, value: Any) -> Any:
            text = as_text(value)
            is_open = text in self._open_values and not is_credential(path)
            if is_open or not needs_stand_in(path, value):
                return value
            stand_in = self._stand_in(text, [secret_name, path])
            if not is_credential(path):
                self._settings[stand_in] = text
            return stand_in if isinstance(value, str) else int(stand_in[-7:], 16)

        with self._lock:
            # A value that was open in the base stays so. Otherwise it would look edited.
            self._open_values.update(open_values)
            return _with_leaves(data, (), masked)

    def unmask_for_chart(self, values: bytes, chart_files: Callable[[], Iterable[bytes]]) -> bytes:
        """Returns a values file with the real text of each setting that the chart spells out.

        A template may compare a value with such a word, as in `eq .Values.mode "standalone"`.
        """
        text = values.decode(errors="replace")
        settings = {
            stand_in: setting
            for stand_in in _STAND_IN.findall(text)
            if _WORD.fullmatch(setting := self._settings.get(stand_in, ""))
        }
        if not settings:
            return values
        words = set(_WORD.findall(b"\n".join(chart_files()).decode(errors="replace")))
        known = {stand_in: setting for stand_in, setting in settings.items() if setting in words}
        return _STAND_IN.sub(lambda match: known.get(match[0], match[0]), text).encode()

    def _stand_in(self, text: str, place: object) -> str:
        """Returns the stand-in for a text, and derives a new one from `place` the first time."""
        attempt = 0
        while text not in self._stand_ins:
            # A path keeps its slash, so that the URL around it stays valid.
            stand_in = f"{'/' * text.startswith('/')}redacted-{digest(place, attempt)[:8]}"
            if stand_in not in self._stand_ins.values():
                self._stand_ins[text] = stand_in
            attempt += 1
        return self._stand_ins[text]


def _with_leaves(data: Any, path: FieldPath, change: Callable[[FieldPath, Any], Any]) -> Any:
    """Returns a copy of the data with `change` applied to each scalar and its path."""
    if isinstance(data, dict):
        return {key: _with_leaves(value, (*path, key), change) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_leaves(item, (*path, i), change) for i, item in enumerate(data)]
    return change(path, data)
