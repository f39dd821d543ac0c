"""Reading one row of a shot log by bisecting the file, in a time that does not grow with the run."""

from bisect import bisect_left
from pathlib import Path

from rig.campaign.log import is_intact, parse_lines, read_header
from rig.campaign.rows import Row, unescape_field
from rig.errors import InputError


def find_row(path: Path, shot_index: int) -> Row | None:
    """Return the row of `shot_index` in the log at `path`, or None if the log ends before it.

    Raise InputError if that row is missing or does not match its checksum.
    """
    header = read_header(path)
    if not header:
        return None
    with path.open("rb") as file:

        def read_fields_after(offset: int) -> list[str]:
            """Return the fields of the first complete line that starts after `offset`; none at the end."""
            file.seek(offset)
            file.readline()
            line = file.readline()
            return next(parse_lines(path, iter([line]))) or [""] if line.endswith(b"\n") else []

        def is_at_or_after_shot(offset: int) -> bool:
            shot = dict(zip(header, read_fields_after(offset), strict=False)).get("shot", "")
            return not (shot.isdecimal() and len(shot) < 12) or int(shot) >= shot_index

        fields = read_fields_after(bisect_left(range(path.stat().st_size), True, key=is_at_or_after_shot))
    if not fields:
        return None
    if not is_intact(header, fields, shot_index):
        raise InputError(
            f"{path}: the row of shot {shot_index}, or one before it, was changed or removed. "
            "`rig verify` lists the changes."
        )
    return dict(zip(header, map(unescape_field, fields), strict=True))
