"""The server's address, and one connection to it, which reconnects when it has to.

psycopg connects, in a thread. From there libpq's non-blocking calls run on trio, so a statement
can be cancelled and given a deadline. Each statement is a transaction of its own: a frozen worker
holds no lock, and a pooler in transaction mode has no state to lose.
"""

import contextlib
import math
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import unquote

import psycopg
import trio
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from ..._util import jsonio
from ...core.errors import InvalidOption, StoreError
from .. import forks

T = TypeVar("T")
Row = list[Any]
"""Each column's text as bytes, or `None`."""

_PAUSE_SECONDS = 0.2
_BACKEND = "SELECT pg_backend_pid()"
# Errors worth a retry: lock time-out, serialisation failure, deadlock, and a server that has become a standby.
_TRANSIENT = ("55P03", "40001", "40P01", "25006")
_DEFAULTS = {  # each with the variable by which libpq would take it from the environment
    ("application_name", "PGAPPNAME"): "pixir-py",
    ("connect_timeout", "PGCONNECT_TIMEOUT"): "5",
    ("target_session_attrs", "PGTARGETSESSIONATTRS"): "read-write",
    ("keepalives_idle", ""): "10",
    ("keepalives_interval", ""): "5",
    ("keepalives_count", ""): "3",
}
_OURS = ("schema", "lease", "listen")
_MALFORMED = (
    "The PostgreSQL URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE with "
    "libpq's parameter names, and percent-encode any of @ / ? & % and spaces inside a part."
)


class Address:
    """A URL, taken apart so that no message can repeat its password.

    It holds libpq's settings, and the three parameters that are ours: `schema`, `lease` and `listen`.
    """

    def __init__(self, url: str) -> None:
        given, ours = _parse(url)
        defaults = {name: value for (name, variable), value in _DEFAULTS.items() if variable not in os.environ}
        self.settings = defaults | given | {"client_encoding": "UTF8"}
        self._secrets = [*(given.get(name) for name in ("password", "sslpassword")), os.environ.get("PGPASSWORD")]
        place = ":".join(given[name] for name in ("host", "port") if name in given)
        self.name = self.mask(f"PostgreSQL at {place or 'its default address'}")
        self.schema = _parameter(ours, "schema", "pixir", "[a-z_][a-z0-9_]{0,62}", "small letters, digits and _")[0]
        self.prefix = f'"{self.schema}".'
        self.lease = float(_parameter(ours, "lease", "10", r"[1-9]\d{0,5}(\.\d+)?", "seconds, at least 1")[0])
        listen = _parameter(ours, "listen", "", r"(?:\[?(.+?)\]?:(\d+))?", "HOST:PORT")
        self.listen_settings = self.settings | ({"host": listen[1], "port": listen[2]} if listen[0] else {})

    def mask(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "…")
        return text


def _parse(url: str) -> tuple[dict[str, str], dict[str, str]]:
    """Check the URL before libpq does: its errors quote the URL, or name part of a password as the host."""
    found = re.fullmatch(r"(postgres(?:ql)?://(?:[^@/]*@)?[^@?]*)(?:\?([^@]*))?", url) if isinstance(url, str) else None
    if not found or "\0" in url:
        raise InvalidOption(_MALFORMED)
    pairs = [pair.partition("=") for pair in (found[2] or "").split("&") if pair]
    theirs = "&".join("".join(pair) for pair in pairs if pair[0] not in _OURS)
    try:
        given = conninfo_to_dict(f"{found[1]}?{theirs}" if theirs else found[1])
    except (psycopg.Error, UnicodeError):
        given = None
    if given is None or not re.fullmatch("[0-9,]*", str(given.get("port", ""))):
        raise InvalidOption(_MALFORMED)
    return {name: str(x) for name, x in given.items()}, {name: unquote(x) for name, _, x in pairs if name in _OURS}


def _parameter(ours: dict[str, str], name: str, default: str, pattern: str, wanted: str) -> re.Match[str]:
    if found := re.fullmatch(pattern, ours.get(name, default), re.ASCII):
        return found
    raise InvalidOption(f"The {name} in the PostgreSQL URL must be {wanted}.")


class Refused(StoreError):
    """The server answered with an error, so the statement changed nothing."""

    def __init__(self, message: str, state: str) -> None:
        super().__init__(message)
        self.state = state


class Unreachable(StoreError):
    """The statement was not sent."""


class Unanswered(StoreError):
    """The statement may or may not have taken effect."""


class _Connection(psycopg.Connection[Any]):
    """A psycopg connection that does not warn when it is dropped while open."""

    def __del__(self, *_: object) -> None:
        """A connection that opens after its caller was cancelled has no owner, and libpq closes it."""


class Link:
    """A database connection that runs one statement at a time, each within `seconds`, and reconnects as needed."""

    def __init__(self, address: Address, seconds: float, *, listening: bool = False) -> None:
        self._address, self._seconds = address, seconds
        self._settings: dict[str, Any] = address.listen_settings if listening else address.settings
        self._connection: _Connection | None = None
        self._lock = trio.Lock()
        self._not_before, self._pid = -math.inf, os.getpid()
        forks.released_in_child.add(self)

    async def run(self, sql: str, *params: object) -> list[Row]:
        """One try. `{t}` stands for the schema and a dot, and a parameter that is not text goes as JSON.

        With no parameters, `sql` may be several statements, which make one transaction.
        """
        forks.check_process(self._pid)
        async with self._lock:
            kind: type[StoreError] = Unreachable
            with trio.move_on_after(self._seconds):
                try:
                    server = await self._open()
                    kind = Unanswered
                    return self._rows(await self._exchange(server, sql, params))
                except Refused:
                    raise
                except (psycopg.Error, OSError) as error:
                    self.close()
                    raise self._failure(kind, str(error)) from None
                except BaseException:
                    self.close()
                    raise
            raise self._failure(kind, f"no answer in {self._seconds:g} seconds")

    async def is_pooled(self, other: "Link") -> bool:
        """Whether a pooler lends this link's server process to others between statements.

        A pooler reports a process id of its own making. If it pools by session, the real one is still ours alone.
        """
        ours = await self.run(_BACKEND)
        if self._connection and self._connection.pgconn.backend_pid == int(ours[0][0]):
            return False
        for _ in range(5):
            if await other.run(_BACKEND) == ours or await self.run(_BACKEND) != ours:
                return True
        return False

    async def ask(self, sql: str, *params: object) -> list[Row]:
        """A statement that is safe to repeat, tried until the deadline."""
        return await self.retry(lambda: self.run(sql, *params), repeatable=True)

    async def retry(self, attempt: Callable[[], Awaitable[T]], *, repeatable: bool) -> T:
        """Retry until the deadline. An attempt that is not `repeatable` is retried only if it surely had no effect."""
        failure = self._failure(Unanswered, f"no answer in {self._seconds:g} seconds")
        with trio.move_on_after(self._seconds):
            while True:
                try:
                    return await attempt()
                except StoreError as error:
                    transient = isinstance(error, Refused) and error.state in _TRANSIENT
                    if not (transient or isinstance(error, (Unreachable, Unanswered) if repeatable else Unreachable)):
                        raise StoreError(error.message) from None
                    failure = error
        raise StoreError(failure.message)

    async def notifications(self) -> list[pq.PGnotify]:
        """Wait for notifications, on a connection that has run `LISTEN`."""
        assert self._connection
        server = self._connection.pgconn
        try:
            while not (found := list(iter(server.notifies, None))):
                await _receive(server)
        except (psycopg.Error, OSError) as error:
            self.close()
            raise self._failure(Unreachable, str(error)) from None
        return found

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def release(self) -> None:
        """In a forked child, put the null device in the socket's place: closing would end the parent's connection."""
        if self._connection:
            with contextlib.suppress(psycopg.Error), open(os.devnull, "rb") as null:
                os.dup2(null.fileno(), self._connection.pgconn.socket, inheritable=False)

    async def _open(self) -> pq.abc.PGconn:
        try:
            if self._connection:
                server = self._connection.pgconn
                # Twice, to detect a closed connection: first comes its final error, and then the end of the stream.
                server.consume_input()
                server.consume_input()
                while server.notifies():  # discard other clients' notifications, which a pooler may pass on
                    pass
                return server
        except psycopg.Error:
            self.close()
        await trio.sleep_until(self._not_before)
        self._not_before = trio.current_time() + _PAUSE_SECONDS
        self._connection = await trio.to_thread.run_sync(
            lambda: _Connection.connect(**self._settings), abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
        return self._connection.pgconn

    async def _exchange(self, server: pq.abc.PGconn, sql: str, params: tuple[object, ...]) -> pq.abc.PGresult:
        statement = sql.replace("{t}", self._address.prefix).encode()
        if params:
            server.send_query_params(statement, [x.encode() if isinstance(x, str) else _json(x) for x in params])
        else:
            server.send_query(statement)
        while server.flush():
            await trio.lowlevel.wait_writable(server.socket)
        results: list[pq.abc.PGresult] = []
        while True:
            while server.is_busy():
                await _receive(server)
            if (result := server.get_result()) is None:
                return results[-1]
            results.append(result)

    def _rows(self, result: pq.abc.PGresult) -> list[Row]:
        if result.status != pq.ExecStatus.FATAL_ERROR:
            return [[result.get_value(row, n) for n in range(result.nfields)] for row in range(result.ntuples)]
        # The primary message alone: its detail and context may quote a row.
        state, severity, message = (
            (result.error_field(field) or b"").decode(errors="replace")
            for field in (
                pq.DiagnosticField.SQLSTATE,
                pq.DiagnosticField.SEVERITY_NONLOCALIZED,
                pq.DiagnosticField.MESSAGE_PRIMARY,
            )
        )
        if severity != "ERROR" or state.startswith("08"):
            raise psycopg.OperationalError(message or "the connection was lost")
        if state == "25006":
            self.close()  # a new connection may find the new primary
        raise Refused(self._address.mask(f"{self._address.name} refused a statement: {message} ({state})."), state)

    def _failure(self, kind: type[StoreError], reason: str) -> StoreError:
        reason = self._address.mask(" ".join(self._address.mask(reason).split()).rstrip("."))
        return kind(f"{self._address.name} cannot be used: {reason}. Check the URL and the server, then try again.")


async def _receive(server: pq.abc.PGconn) -> None:
    await trio.lowlevel.wait_readable(server.socket)
    server.consume_input()
    if server.ssl_in_use:  # libpq may have left part of a large TLS record unread, which no socket shows
        server.consume_input()


def _json(value: object) -> bytes:
    return value if isinstance(value, bytes) else jsonio.dumps(value)
