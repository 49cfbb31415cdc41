"""Bytes into text, for files that people have saved; and text into a line that hides nothing, or a form to search."""

import codecs
import re
import unicodedata
from contextlib import suppress

_BYTE_ORDER_MARKS = {  # UTF-32's come first, since one begins as UTF-16's does
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_ACCENTS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u0652\u00ad\u200b-\u200f\ufe0f]")
"""Also the vowel points of Hebrew and Arabic, and characters that are not seen."""
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f«»「」『』", '"')
    | dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-")
    | {"ł": "l", "ø": "o", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"}
)


def encoding_of(data: bytes, given: str | None = None) -> tuple[str, bool]:
    """The codec that reads `data`, and whether it is a guess. Raises `LookupError` if `given` is no text encoding.

    The codec leaves a byte order mark in the text, so that writing gives the same bytes.
    """
    if given is not None:
        "a".encode(given)
        given = codecs.lookup(given).name.removesuffix("-sig")
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding, False
    if given:
        return given + "-le" * (given in ("utf-16", "utf-32")), False
    with suppress(UnicodeError):
        if "\0" not in data.decode()[:8000]:  # English in UTF-16 is valid UTF-8, but full of NULs
            return "utf-8", False
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1, compat_names=False)["encoding"]
    return codecs.lookup("utf-8" if found in (None, "ascii") else found).name, True


def guess_notice(name: str, encoding: str) -> str:
    """What a model or a person is told about a file whose encoding was guessed."""
    how = "with its invalid bytes replaced" if encoding == "utf-8" else f"as {encoding}, which is a guess"
    return f"{name} is not UTF-8. It was read {how}, so characters outside ASCII may be wrong."


def decode(data: bytes, encoding: str | None = None, errors: str = "replace") -> str:
    """The text, with LF line ends and no byte order mark."""
    text = data.decode(encoding or encoding_of(data)[0], errors).removeprefix("\ufeff")
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def one_line(text: str, width: int | None = None) -> str:
    """The text with newlines and all invisible characters escaped, so that a reviewer sees all of it."""
    line = text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def normalized(text: str) -> str:
    """The text without case or accents, and with plain apostrophes, quotes and dashes."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text.replace("\u00b4", "'"))
    return unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed).casefold().translate(_PLAIN_FORMS))
