"""Pictures, PDFs and text files in messages. Each is checked when made: a bad one would fail every later request."""

import base64
import hashlib
import io
import logging
import os
from pathlib import Path

from attrs import evolve, field, frozen

from .._util import charsets
from .errors import InputTooLarge, InvalidInput

logger = logging.getLogger("pixir_py")

MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the smallest limit among the providers
MAX_IMAGE_SIDE = 8_000
MAX_PDF_BYTES = 20_000_000  # in base64 that is within Anthropic's 32 MB for a request, the smallest limit
MAX_TEXT_BYTES = 4_000_000
MAX_IN_MESSAGE = 20
PDF = "application/pdf"

_MAX_UPLOAD_BYTES, _MAX_UPLOAD_PIXELS, _SCALED_PIXELS = 30_000_000, 65_000_000, 4_000_000
_IMAGE_FORMATS = ["PNG", "JPEG", "GIF", "WEBP"]
_NOT_AN_IMAGE = "The image is not a whole PNG, JPEG, GIF or WebP file. Save it again as one."
_IMAGE_STARTS = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")
# Pillow accepts a file that has lost its end, and providers do not.
_IMAGE_ENDS = {"png": b"IEND\xaeB`\x82", "jpeg": b"\xff\xd9", "gif": b"\0;", "webp": b""}


@frozen(kw_only=True)
class Image:
    """A PNG, JPEG, GIF or WebP picture. Make one with `from_bytes` or `from_file`."""

    id: str
    media_type: str
    base64: str = field(default="", repr=False, eq=False)
    """Empty in a stored record, whose session keeps the data apart, once."""

    @classmethod
    def from_bytes(cls, data: bytes) -> "Image":
        if not isinstance(data, bytes | bytearray):
            raise InvalidInput(f"An image must be bytes, not {type(data).__name__}.")
        if len(data) > MAX_IMAGE_BYTES:
            raise InputTooLarge(f"The image is over the limit of {MAX_IMAGE_BYTES:,} bytes. Scale it down.")
        if not is_image(data) and b"<svg" in data[:4096]:
            raise InvalidInput("An SVG is text, and no model takes it as an image. Send it as a File.")
        media_type = f"image/{_format_of(data)}"
        return cls(id=hashlib.sha256(data).hexdigest()[:32], media_type=media_type, base64=_base64(data))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Image":
        return cls.from_bytes(_read(path, "image", MAX_IMAGE_BYTES))

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.base64)

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


@frozen(kw_only=True)
class File:
    """A PDF or a text file. Make one with `from_bytes` or `from_file`."""

    id: str
    name: str
    media_type: str
    base64: str = field(default="", repr=False, eq=False)
    """Empty in a stored record, whose session keeps the data apart, once."""
    guessed_encoding: str | None = field(default=None, eq=False)
    """How the text was read, if it was not UTF-8, had no byte order mark, and came with no `encoding`."""

    @classmethod
    def from_bytes(cls, data: bytes, *, name: str | None = None, encoding: str | None = None) -> "File":
        """Text is kept as UTF-8. If its encoding had to be guessed, the model is told: show the person `notice`."""
        if not isinstance(data, bytes | bytearray):
            raise InvalidInput(f"A file must be bytes, not {type(data).__name__}.")
        is_pdf = data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-")
        if len(data) > (limit := MAX_PDF_BYTES if is_pdf else MAX_TEXT_BYTES):
            raise InputTooLarge(f"The file is over the limit of {limit:,} bytes. Send a part of it.")
        if is_pdf and b"%%EOF" not in data:
            raise InvalidInput("The PDF is cut short. Save or download it again.")
        name = ("file.pdf" if is_pdf else "file.txt") if name is None else name
        if is_pdf:
            return cls._of(bytes(data), name, PDF)
        text, guessed = _decode(bytes(data), encoding)
        return evolve(cls._of(text.encode(errors="replace"), name, "text/plain"), guessed_encoding=guessed)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], encoding: str | None = None) -> "File":
        """As `from_bytes`, and a `notice` is also logged as a warning."""
        file = cls.from_bytes(_read(path, "file", MAX_PDF_BYTES), name=Path(path).name, encoding=encoding)
        if file.notice:
            logger.warning("%s Give File.from_file its encoding.", file.notice)
        return file

    @classmethod
    def from_upload(cls, data: bytes, *, name: str | None = None, encoding: str | None = None) -> "File | Image":
        """Whatever a person has attached, by its content: an `Image` for a picture, and else a `File`, as for SVG.

        A picture that is too large for an `Image` is scaled down, which takes time: on a server, use a thread.
        """
        if not (isinstance(data, bytes | bytearray) and is_image(data)):
            return cls.from_bytes(data, name=name, encoding=encoding)
        try:
            return Image.from_bytes(data)
        except InputTooLarge:
            return Image.from_bytes(_scaled_down(data))

    @classmethod
    def _of(cls, data: bytes, name: str, media_type: str) -> "File":
        if not isinstance(name, str) or not 0 < len(name) <= 255 or any(c < " " for c in name):
            raise InvalidInput(f"A file's name must be one line of up to 255 characters, not {name!r:.80}.")
        id = hashlib.sha256(name.encode(errors="replace") + b"\0" + data).hexdigest()[:32]
        return cls(id=id, name=name, media_type=media_type, base64=_base64(data))

    def _with(self, *, name: str, text: str | None) -> "File":
        """This file as hooks have changed it. A PDF has no `text`."""
        data = self.data if text is None else text.encode(errors="replace")
        return evolve(self._of(data, name, self.media_type), guessed_encoding=self.guessed_encoding)

    def _check(self) -> None:
        """Validate a file that was read from an export. Raises `InvalidInput` unless `from_bytes` could make it."""
        try:
            data = base64.b64decode(self.base64, validate=True)
        except ValueError:
            raise InvalidInput(f"The file {self.name!r:.80} is not in base64.") from None
        is_text = self.media_type == "text/plain" and len(data) <= MAX_PDF_BYTES
        if self != (File._of(data, self.name, self.media_type) if is_text else File.from_bytes(data, name=self.name)):
            raise InvalidInput(f"The file {self.name!r} does not match its id or its type.")

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.base64)

    @property
    def text(self) -> str | None:
        """`None` for a PDF."""
        return None if self.media_type == PDF else self.data.decode(errors="replace")

    @property
    def notice(self) -> str | None:
        """If the encoding was guessed, a sentence that says so, for the person who attached the file."""
        return self.guessed_encoding and charsets.guess_notice(self.name, self.guessed_encoding)

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    @property
    def _for_model(self) -> str:
        """A text file as it is written into a prompt. Empty for a PDF."""
        notice = f"\n[{self.notice}]" if self.notice else ""
        text = self.text
        return f"[The attached file {self.name!r}:]\n{text}\n[End of that file.]{notice}" if text else ""


def check_images(images: object, name: str) -> tuple[Image, ...]:
    if not isinstance(images, list | tuple) or not all(isinstance(x, Image) and x.base64 for x in images):
        raise InvalidInput(f"{name} must have a list of images made by Image.from_file or Image.from_bytes.")
    if len(images) > MAX_IN_MESSAGE:
        raise InputTooLarge(f"{name} has {len(images)} images, over the limit of {MAX_IN_MESSAGE}.")
    return tuple(images)


def check_files(files: object, name: str) -> tuple[File, ...]:
    if not isinstance(files, list | tuple) or not all(isinstance(x, File) and x.base64 for x in files):
        raise InvalidInput(f"{name} must have a list of files made by File.from_file or File.from_bytes.")
    if len(files) > MAX_IN_MESSAGE:
        raise InputTooLarge(f"{name} has {len(files)} files, over the limit of {MAX_IN_MESSAGE}.")
    return tuple(files)


def is_image(data: bytes) -> bool:
    """Whether the bytes begin as a picture that models take."""
    return data.startswith(_IMAGE_STARTS) or (data.startswith(b"RIFF") and data[8:12] == b"WEBP")


def _format_of(data: bytes) -> str:
    """The picture's format, in lower case. Raises `InvalidInput` unless it is whole, and small enough."""
    import PIL.Image

    too_large = f"over the limit of {MAX_IMAGE_SIDE} a side. Scale it down."
    try:
        with PIL.Image.open(stream := io.BytesIO(data), formats=_IMAGE_FORMATS) as picture:
            format = "jpeg" if picture.format == "MPO" else str(picture.format).lower()  # a phone's JPEG with extras
            (width, height), header_end = picture.size, stream.tell()
            picture.verify()
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise InputTooLarge(f"The image is {too_large}") from None
    except Exception:  # Pillow's readers raise errors of many kinds
        format = None
    if format is None or _IMAGE_ENDS[format] not in data[header_end:]:
        raise InvalidInput(_NOT_AN_IMAGE)
    if max(width, height) > MAX_IMAGE_SIDE:
        raise InputTooLarge(f"The image is {width} by {height}, {too_large}")
    return format


def _scaled_down(data: bytes) -> bytes:
    """The picture as a JPEG within the limits of an `Image`, upright, and with white for what was transparent."""
    import PIL.Image
    import PIL.ImageOps

    limits = f"{_MAX_UPLOAD_BYTES:,} bytes or {_MAX_UPLOAD_PIXELS:,} pixels"
    too_large = InputTooLarge(f"The image is over the limit of {limits}. Scale it down.")
    try:
        with PIL.Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS) as picture:
            width, height = picture.size
            if len(data) > _MAX_UPLOAD_BYTES or width * height > _MAX_UPLOAD_PIXELS:
                raise too_large
            scale = min(1, MAX_IMAGE_SIDE / max(width, height), (_SCALED_PIXELS / (width * height)) ** 0.5)
            picture.thumbnail((max(width * scale, 1), max(height * scale, 1)))
            upright = (PIL.ImageOps.exif_transpose(picture) or picture).convert("RGBA")
    except (InputTooLarge, PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise too_large from None
    except Exception:
        raise InvalidInput(_NOT_AN_IMAGE) from None
    on_white = PIL.Image.alpha_composite(PIL.Image.new("RGBA", upright.size, "white"), upright)
    on_white.convert("RGB").save(saved := io.BytesIO(), "JPEG", quality=85)
    return saved.getvalue()


def _decode(data: bytes, given: str | None) -> tuple[str, str | None]:
    """The text, and its encoding if that is a guess."""
    try:
        encoding, is_guess = charsets.encoding_of(data, given)
    except (LookupError, TypeError, ValueError):
        raise InvalidInput(f"There is no encoding {given!r:.80}. Give one such as cp1252 or shift_jis.") from None
    try:
        text = charsets.decode(data, encoding, "replace" if is_guess else "strict")
    except UnicodeError as error:
        raise InvalidInput(f"The file is not in {encoding}, or is damaged: {error}.") from None
    if not text:
        raise InvalidInput("The file is empty.")
    if "\0" in text:
        advice = "Convert it to one; send a picture as an Image, in PNG, JPEG, GIF or WebP."
        raise InvalidInput(f"The file has NUL bytes, so it is neither a PDF nor text. {advice}")
    return text, encoding if is_guess else None


def _read(path: str | os.PathLike[str], what: str, limit: int) -> bytes:
    """The file's bytes, up to one more than the limit."""
    try:
        with Path(path).open("rb") as file:
            return file.read(limit + 1)
    except (OSError, ValueError, TypeError) as error:
        raise InvalidInput(f"The {what} {path!s:.1000} cannot be read: {getattr(error, 'strerror', error)}.") from None


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
