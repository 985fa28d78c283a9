"""What a copy or a download that failed leaves in a file's place."""

from pathlib import Path

from infobound.errors import DataError


def checked_head(path: Path) -> bytes:
    """The first bytes of a file that is none of those."""
    with path.open("rb") as stream:
        head = stream.read(64)
    if not head:
        raise DataError(f"{path} is empty. Copy or export it again.")
    if head.startswith(b"version https://git-lfs"):
        raise DataError(f"{path} is only a Git LFS pointer. Fetch the data with: git lfs pull")
    if head.removeprefix(b"\xef\xbb\xbf").lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
        raise DataError(f"{path} is a web page, as a download that failed leaves. Download it again.")
    return head
