"""Decoding of the text in records and plans."""

from collections.abc import Iterable

from rig.errors import InputError


def validate_encoding(encoding: str | None) -> None:
    """Raise InputError unless `encoding` is None or names a text codec."""
    try:
        b"text".decode(encoding or "utf-8", "replace")
    except LookupError, ValueError:
        raise InputError(f"There is no encoding {encoding!r}. Try utf-8, cp1251 or gbk.") from None


def decode_text(content: bytes, encoding: str | None) -> str:
    """Decode `content` with `encoding` or, if that is None, with the encoding that chardet detects."""
    import chardet

    validate_encoding(encoding)
    text = content.decode(encoding or chardet.detect(content)["encoding"] or "utf-8", "replace")
    return text.removeprefix("\N{BYTE ORDER MARK}")


def format_encoding_hint(texts: Iterable[str]) -> str:
    """Return the sentence to append to an error about unrecognised `texts`; empty if all are ASCII."""
    if all(text.isascii() for text in texts):
        return ""
    return " If a name or unit is garbled, give the record's --encoding, such as cp1251, cp866 or gbk."
