"""The names of a zip archive's members. Windows writes them in its local code page, and does not say which that is."""

import re
import struct
import zipfile
import zlib

UTF8_FLAG, UNIX, UNICODE_FIELD = 0x800, 3, 0x7075
UNKNOWN_CODE_PAGE = (
    "does not record the code page of its names, so their letters may be shown wrongly. For the true names, unpack it "
    "on the computer that made it, or zip it again with 7-Zip."
)


def member_name(info: zipfile.ZipInfo) -> tuple[str, bool]:
    """The name with forward slashes, and whether its letters are certain."""
    if info.flag_bits & UTF8_FLAG:
        return info.filename.replace("\\", "/"), True
    raw = info.orig_filename.encode("cp437")
    recorded = _unicode_field(info.extra, raw)
    if recorded:
        return recorded.decode(errors="surrogateescape").replace("\\", "/"), True
    # In Chinese and Japanese code pages, the second byte of some letters is that of a backslash.
    raw = re.sub(rb"(?<![\x80-\xff])\\", b"/", raw)
    if info.create_system == UNIX:  # macOS and Linux write UTF-8 without setting the flag that says so.
        return raw.decode(errors="surrogateescape"), True
    return raw.decode("cp437"), raw.isascii()


def former_name(info: zipfile.ZipInfo) -> str:
    """The name that releases 0.1 and 0.2 gave the member, by which their runs still ask for it."""
    if info.flag_bits & UTF8_FLAG or info.create_system != UNIX:
        return info.filename.replace("\\", "/")
    return info.orig_filename.encode("cp437").decode(errors="surrogateescape").replace("\\", "/")


def _unicode_field(extra: bytes, raw: bytes) -> bytes | None:
    """The name in UTF-8 that many zip programs add. Its checksum shows that the member was not renamed since."""
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == UNICODE_FIELD and field[:5] == struct.pack("<BI", 1, zlib.crc32(raw)):
            return field[5:]
    return None
