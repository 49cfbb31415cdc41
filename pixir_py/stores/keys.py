"""Text as a database's key. Databases refuse lone surrogates, refuse or stop at a NUL, and limit a key's size."""

import hashlib
import re

from .._util import jsonio

_UNSAFE = re.compile("[\\\\\x00\ud800-\udfff]")
_ESCAPED = re.compile(r"\\([0-9a-f]{4})")


def escape(text: str) -> str:
    if text.isprintable() and "\\" not in text:
        return text
    return _UNSAFE.sub(lambda found: f"\\{ord(found[0]):04x}", text)


def unescape(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text)


def key_of(text: str) -> str:
    """The text escaped, and if it is long, cut and made distinct by a hash."""
    escaped = escape(text)
    return escaped if len(escaped) <= 128 else f"{escaped[:60]}\\#{hashlib.sha256(escaped.encode()).hexdigest()}"


def digest_of(*texts: str) -> str:
    """A key that does not show its text, for names that must leave no copy in an index when they are erased."""
    return hashlib.blake2b(jsonio.dumps(texts), digest_size=16).hexdigest()
