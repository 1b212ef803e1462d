"""The text behind a `-f` argument."""

import io
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from muster.cli import limits
from muster.model.errors import InputError

_STDIN = "-"
_PART_BYTES = 2**20
_SUFFIXES = (".yaml", ".yml", ".json")


def read_texts(path: str) -> Iterator[tuple[str, str]]:
    """The name and text of a file, of stdin, or of each YAML and JSON file directly in a directory."""
    for file in _files_at(path):
        name, data = read_bytes(file)
        try:
            text = _decode(data)
        except InputError as failure:
            raise failure.within(name) from None
        del data  # or it stays in memory while the text is parsed
        yield name, text


def read_bytes(path: str) -> tuple[str, bytes]:
    """The name and content of a file, or of stdin."""
    if not path:
        raise InputError("the file name is empty")
    name = "stdin" if path == _STDIN else path
    try:
        if path == _STDIN:
            return name, _read(sys.stdin.buffer)
        if Path(path).stat().st_size > limits.MAX_BYTES:
            raise InputError(limits.TOO_LARGE)
        with open(path, "rb") as stream:
            return name, _read(stream)
    except OSError as failure:
        raise InputError(f"{name}: {failure.strerror or failure}") from None
    except InputError as failure:
        raise failure.within(name) from None


def _files_at(path: str) -> list[str]:
    if path == _STDIN or not os.path.isdir(path):
        return [path]
    try:
        visible = [
            file for file in Path(path).iterdir() if not file.name.startswith(".") and not file.is_dir()
        ]
    except OSError as failure:
        raise InputError(f"{path}: {failure.strerror or failure}") from None
    files = sorted(str(file) for file in visible if file.suffix.lower() in _SUFFIXES)
    if not files:
        raise InputError(f"{path}: the directory holds no .yaml, .yml or .json file")
    return files


def _read(stream: BinaryIO) -> bytes:
    """In parts: a pipe has no size to ask for, and one read reserves all the memory that it may need."""
    content = io.BytesIO()
    while part := stream.read(min(_PART_BYTES, limits.MAX_BYTES + 1 - content.tell())):
        content.write(part)
    if content.tell() > limits.MAX_BYTES:
        raise InputError(limits.TOO_LARGE)
    return content.getvalue()


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)  # UTF-8, UTF-16 or UTF-32, by the rule that YAML has too
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as failure:
        line = failure.object[: failure.start].decode(failure.encoding, "replace").count("\n") + 1
        raise InputError(
            f"line {line}: is not {failure.encoding.upper()} text; save the file as UTF-8"
        ) from None
    # Files that were joined with `cat` bring their byte order marks along.
    return text.replace("\n\ufeff", "\n")
