"""Reads a request's body within the limits, and parses JSON or a form into the same model."""

import asyncio
import binascii
import codecs
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, get_origin
from urllib.parse import unquote_plus

from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from textblind.errors import InvalidInput, StalledUpload, TooLarge, quoted
from textblind.inputs import documents
from textblind.schemas import Input
from textblind.server.http.pacing import pace
from textblind.server.http.uploads import NamedFile
from textblind.settings import MB, Settings
from textblind.support.budget import Budget

SLOWEST_UPLOAD = 8_192  # bytes a second, on average, after the first `upload_timeout`
MOST_JSON_VALUES = 100_000  # a few bytes of JSON can become a hundred in memory
SPARE_FIELDS = 100
LONGEST_TEXT_FIELD = 2**18  # bytes, in a URL-encoded form
IMAGE_FIELDS = b"image", b"images"
HALF_EMOJI = re.compile(rb"(\\ud[89ab][0-9a-f]{2})(?!\\ud[c-f])", re.IGNORECASE)
LABEL_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:')
JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{")


class _FormParser(MultiPartParser):
    """A form parser that refuses text that is not UTF-8, and notes whether the form was complete.

    Starlette's would read such text as Latin-1, and drop the last field of a form that is cut short.
    """

    ended, _received = False, 0  # bytes of the current part

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        super().on_part_data(data, start, end)
        self._received += end - start

    def on_part_end(self) -> None:
        super().on_part_end()
        (name, value), received, self._received = self.items[-1], self._received, 0
        if isinstance(value, str) and len(value.encode()) != received:  # it was not decoded as UTF-8
            raise InvalidInput(
                f"The field {quoted(name)} is not UTF-8 text. "
                "Send text as UTF-8, and an image as a file with a file name."
            )

    def on_end(self) -> None:
        self.ended = True


@asynccontextmanager
async def read[Model: Input](
    request: Request, model: type[Model], budget: Budget, settings: Settings, *, limit: int, files: int
) -> AsyncIterator[Model]:
    """Yield the parsed body, of at most `limit` bytes and `files` files. It counts against `budget` until the block
    ends.

    Raises `InvalidInput`, `TooLarge`, `Overloaded` or `StalledUpload`.
    """
    with budget.growing() as take:
        chunks = _chunks(request, take, limit, settings.upload_timeout)
        yield model.parse(await _fields(request, chunks, model, settings, limit, files))


async def read_document(request: Request, settings: Settings) -> Any:
    """Return the value of a small body in JSON or YAML, whatever its content type says."""
    chunks = _chunks(request, lambda size: None, documents.MOST_BYTES, settings.upload_timeout)
    return await asyncio.to_thread(documents.parse, b"".join([chunk async for chunk in chunks]))


async def _chunks(request: Request, take: Callable[[int], None], limit: int, patience: float) -> AsyncGenerator[bytes]:
    def refuse_past_limit(size: int) -> None:
        if size > limit:
            raise TooLarge(f"The request is over the limit of {limit / MB:.3g} MB. Send less at once.")

    refuse_past_limit(int(request.headers.get("content-length", 0)))
    clock, stream, received = asyncio.get_running_loop().time, request.stream(), 0
    started = clock()
    while True:
        try:
            async with asyncio.timeout_at(patience + min(clock(), started + received / SLOWEST_UPLOAD)):
                chunk = await anext(stream, b"")
        except TimeoutError:
            raise StalledUpload(f"The upload stalled for {patience:g} s. Send it again.") from None
        if not chunk:
            return
        refuse_past_limit(received + len(chunk))
        # Counted as it arrives: a caller cannot take the budget by only announcing a large body.
        take(len(chunk))
        await pace(received, len(chunk))
        received += len(chunk)
        yield chunk


async def _fields(
    request: Request, chunks: AsyncGenerator[bytes], model: type[Input], settings: Settings, limit: int, files: int
) -> Any:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    most_fields = settings.max_labels + settings.max_templates + files + SPARE_FIELDS
    try:
        if media_type == "multipart/form-data":
            parser = _FormParser(request.headers, chunks, max_files=files, max_fields=most_fields, max_part_size=limit)
            parser.spool_max_size = limit  # the budget bounds memory; users' images never touch the disk
            form = await parser.parse()
            if not parser.ended:
                raise InvalidInput("The form is cut short: it lacks its closing boundary. Send it again.")
            return _from_form(form.multi_items(), model)
    except MultiPartException as error:
        if error.message.startswith("Too many"):
            raise TooLarge(f"{error.message} Send fewer images, labels or templates.") from None
        raise InvalidInput(f"The form cannot be read: {error.message}") from None
    body = bytearray()
    async for chunk in chunks:
        body += chunk
    # `curl -d` calls JSON a form.
    if media_type == "application/x-www-form-urlencoded" and not JSON_START.match(body):
        return await asyncio.to_thread(_from_query, body, most_fields, model)
    return _from_json(body) if len(body) < MB else await asyncio.to_thread(_from_json, body)


def _from_json(body: bytearray) -> Any:
    if not body:
        return {}
    if len(body) > MOST_JSON_VALUES and sum(map(body.count, b",[{")) > MOST_JSON_VALUES:
        raise TooLarge("The request holds too many values. Send fewer labels.")
    try:
        # Not json.loads, which first decodes the whole body, at four bytes a letter if it holds one emoji.
        return from_json(body[3:] if body.startswith(codecs.BOM_UTF8) else body, cache_strings=False)
    except ValueError as error:
        if half := HALF_EMOJI.search(body):
            raise InvalidInput(f"'{half[1].decode()}' is not valid Unicode. Send the text whole.") from None
        raise InvalidInput(
            f"The body is neither a multipart form nor JSON ({error}). Send one of the two, in UTF-8."
        ) from None


def _from_query(body: bytearray, most_fields: int, model: type[Input]) -> dict[str, Any]:
    if body.count(b"&") >= most_fields:
        raise TooLarge("The form has too many fields. Send fewer images, labels or templates.")
    try:
        fields = (field.split(b"=", 1) for field in body.removeprefix(codecs.BOM_UTF8).split(b"&") if body)
        return _from_form(
            [(_text(name), _base64(text) if name in IMAGE_FIELDS else _text(text)) for name, text in fields], model
        )
    except ValueError:
        raise InvalidInput("The body is neither a UTF-8 form nor JSON. With curl, use -F image=@photo.jpg.") from None


def _text(encoded: bytearray) -> str:
    if len(encoded) > LONGEST_TEXT_FIELD:  # unquoting takes 80 times its size
        raise TooLarge(
            f"A field is over the limit of {LONGEST_TEXT_FIELD // 1024} KB, and is not named image or images."
        )
    return unquote_plus(encoded.decode(), errors="strict")


def _base64(encoded: bytearray) -> str:
    """Unquote a large value in C, as quoted-printable. `curl -d` does not escape base64's +, so that is no space."""
    spaced = encoded.replace(b"+", b" ") if b"%2B" in encoded else encoded
    return binascii.a2b_qp(spaced.replace(b"=", b"=3D").replace(b"%", b"=")).decode()


def _from_form(items: Sequence[tuple[str, str | UploadFile]], model: type[Input]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, item in items:
        value = _content(item) if isinstance(item, UploadFile) else item
        field = model.model_fields.get(name)
        if name == "images" and value == "":  # a row of a form in which no file was chosen
            continue
        if name == "labels" and isinstance(value, str) and LABEL_OBJECT.match(value) and name not in fields:
            fields[name] = documents.parse(value)  # several phrasings for each
        elif field and (name == "labels" or get_origin(field.annotation) is list):
            if not isinstance(fields.setdefault(name, []), list):
                raise InvalidInput("The labels are both an object and a list. Send one of the two.")
            fields[name].append(value)
        elif name in fields:
            raise InvalidInput(f"The field {quoted(name)} is repeated. Send it once.")
        elif value != "" or not field or field.is_required():  # browsers send an unfilled field as empty
            fields[name] = value
    return fields


def _content(upload: UploadFile) -> bytes:
    with upload.file as file:
        content = NamedFile(file.read())
    content.name = upload.filename or ""
    return content
