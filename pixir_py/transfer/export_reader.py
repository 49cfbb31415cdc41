"""Reading our own export: a header and the records of one session, then the same for each of its descendants."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._util import jsonio
from ..core import codec
from ..core.errors import InvalidInput, PixirError, UnsupportedVersion
from ..runtime.log_reader import fold
from . import export_checks
from .exporter import EXPORT_VERSION
from .logs import Log
from .source import Source, Value


def is_header(data: Any) -> bool:
    return isinstance(data, dict) and "pixir_export" in data


def read_export(source: Source, values: list[Value]) -> list[Log]:
    """The checked logs, each before its children."""
    starts = [index for index, value in enumerate(values) if is_header(value.data)]
    logs: dict[str, Log] = {}
    parents: dict[str, str] = {}
    for start, stop in zip(starts, [*starts[1:], len(values)], strict=True):
        log = _read_log(source, values[start], values[start + 1 : stop])
        with _blaming(source, values[start]):
            if logs:
                export_checks.check_link(log.state, logs, parents.get(log.state.id))
        logs[log.state.id] = log
        parents |= dict.fromkeys(log.state.child_ids, log.state.id)
    if (wanted := values[0].data.get("descendants", 0)) != len(logs) - 1:
        raise InvalidInput(
            f"{source.place(values[0].start)} announces {wanted!r:.40} descendants, and the file has {len(logs) - 1}."
        )
    for start, log in zip(starts, logs.values(), strict=True):
        with _blaming(source, values[start]):
            export_checks.check_children(log.state, logs)
    return list(logs.values())


def _read_log(source: Source, head: Value, values: list[Value]) -> Log:
    header, place = head.data, source.place(head.start)
    version, first, last = header["pixir_export"], header.get("first"), header.get("last")
    if isinstance(version, int) and version > EXPORT_VERSION:
        raise codec.too_new(place, version, EXPORT_VERSION)
    if not (isinstance(header.get("id"), str) and type(first) is int and type(last) is int and 1 <= first <= last):
        raise InvalidInput(f"{place} is not the header of an export.")
    state, entries = None, []
    for seq, value in enumerate(values, first):
        with _blaming(source, value):
            record = jsonio.dumps(jsonio.copy_plain(value.data, depth=2 * jsonio.MAX_DEPTH))
            export_checks.check_value(event := codec.decode_event(record, header["id"], seq))
            state = fold(state, event)
            entries.append((event, record))
            if seq == last:
                export_checks.check_state(state)
    if state is None or (state.first, state.seq) != (first, last):
        end = source.place((values or [head])[-1].start)
        raise InvalidInput(f"{end} ends the session's log, but the export should end at event {last}.")
    return Log(entries, state)


@contextmanager
def _blaming(source: Source, value: Value) -> Iterator[None]:
    try:
        yield
    except (PixirError, ValueError) as error:
        kind = UnsupportedVersion if isinstance(error, UnsupportedVersion) else InvalidInput
        raise kind(f"{source.place(value.start)}: {str(error).removesuffix(codec.AFTER_DAMAGE)}") from None
