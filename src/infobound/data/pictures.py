"""Encoded images of one size, as an array that decodes only the rows that are asked for."""

import io
import math
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from isal import isal_zlib

from infobound.errors import DataError
from infobound.runtime.parallel import ordered_map, spans

SUFFIXES = (
    ".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".bmp", ".dib", ".webp", ".tif", ".tiff", ".ppm", ".pgm",
    ".pbm", ".pnm", ".gif",
)  # fmt: skip
DECODERS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM", "GIF")  # Pillow has others, which start programs.
SURVEYED = 256
THREADED_VALUES = 1 << 13  # Smaller images are read by one thread, since Python's own work dominates.
PNG_HEAD = 33  # The signature and the IHDR chunk.
INFLATE_ERROR: Any = isal_zlib.error
_GREY_MODES = ("1", "L", "LA", "La")
COLOUR = "are in colour"
TRANSPARENT = "are partly transparent, which gives each pixel a fourth value: its opacity"
FRAMES = "have several frames, of which the first alone is read"
DEEP = "have 16 bits a colour, of which the upper 8 are read"
INKS = "are in CMYK, and are read as RGB"


def is_picture_shape(shape: Sequence[int]) -> bool:
    """Height x width, with or without colour channels first or last."""
    sides = shape if len(shape) == 2 else shape[:2] if shape[2:] and shape[2] in (1, 3, 4) else shape[1:]
    return len(shape) in (2, 3) and min(sides) >= 4 and math.prod(shape) // math.prod(sides) in (1, 3, 4)


class Pictures:
    """Rows x height x width, with a last axis of 3 if any image is in colour, or of 4 if any is partly transparent.

    load: gives a row's encoded bytes, or an image that pillow has opened. name: gives its name, for messages.
    opaque: drop any transparency, as most training code does.
    A sample of the rows settles the shape, and what `notes` say. An image that these do not cover is refused.
    """

    chunks = None  # A `Matrix` reads in slices whatever has this.

    def __init__(
        self, count: int, load: Callable[[int], Any], name: Callable[[int], str], opaque: bool = False
    ) -> None:
        self.load, self.name = load, name
        rows = np.unique(np.linspace(0, count - 1, SURVEYED).astype(int)).tolist()
        surveyed = {trait: row for row in reversed(rows) for trait in self._survey(row)}
        colour = surveyed.pop(COLOUR, None) is not None
        self._traits = {*surveyed, *[TRANSPARENT] * opaque}
        self.is_transparent = TRANSPARENT in surveyed and not opaque
        self.notes = [
            f"Some images, such as {name(row)}, {trait}." for trait, row in sorted(surveyed.items())
        ]
        first = self._decoded(0)
        channels = [4] if self.is_transparent else [3] * colour
        self.shape, self.dtype = (count, *first.shape[:2], *channels), first.dtype
        self._mode, self._head = "RGB" if colour else "L", None
        self._line = 1 + math.prod(self.shape[2:])  # A PNG's line starts with the number of its filter.
        for row in rows[:: len(rows) // 8 + 1] + rows[-1:]:  # So that mixed sizes mostly show at once.
            self._fitted(row)
        plain = bytes([8, 2 * colour, 0, 0, 0])  # 8 bits a channel, not interlaced.
        is_png = isinstance(content := load(0), bytes) and content[1:4] == b"PNG"
        if is_png and content[24:29] == plain and not self.is_transparent:
            self._head = (
                content[:PNG_HEAD] if first.shape == self._pixels(content, 0, turn=False).shape else None
            )

    def __getitem__(self, key: Any) -> np.ndarray:
        chosen, *rest = key if isinstance(key, tuple) else (slice(None) if key is ... else key,)
        rows, values = range(*chosen.indices(self.shape[0])), math.prod(self.shape[1:])
        pixels = np.empty((len(rows), *self.shape[1:]), self.dtype)

        def read(part: slice) -> tuple[slice, list[Any], list[bytes | None]]:
            contents = list(map(self.load, rows[part]))
            return part, contents, list(map(self._scanlines, contents))

        def fill(batch: tuple[slice, list[Any], list[bytes | None]]) -> None:
            part, contents, scanlines = batch
            plain = np.array([lines is not None for lines in scanlines])
            try:
                pixels[part][plain] = self._unfiltered(list(filter(None, scanlines)))
            except ValueError:  # One is damaged, and pillow will say which.
                plain[:] = False
            for place in np.flatnonzero(~plain).tolist():
                pixels[part.start + place] = self._fitted(rows[part.start + place], contents[place])

        parts = spans(len(rows), max(1, (1 << 19) // values))
        if values < THREADED_VALUES:
            deque(ordered_map(fill, map(read, parts), local=True), 0)
        else:
            deque(ordered_map(lambda part: fill(read(part)), parts, local=True), 0)
        return pixels[(slice(None), *rest)]

    def _scanlines(self, content: Any) -> bytes | None:
        """The filtered lines of a PNG with the first one's header. Opening a small file costs pillow far more."""
        if self._head is None or not isinstance(content, bytes) or not content.startswith(self._head):
            return None
        at, stream = PNG_HEAD, []
        while (kind := content[at + 4 : at + 8]) != b"IEND":
            # Damage, an orientation, a transparent colour, or further frames.
            if not kind.isalpha() or kind in (b"eXIf", b"zTXt", b"iTXt", b"tRNS", b"acTL"):
                return None
            end = at + 8 + int.from_bytes(content[at : at + 4])
            if kind == b"IDAT":
                stream.append(content[at + 8 : end])
            at = end + 4
        inflater, size = isal_zlib.decompressobj(), self.shape[1] * self._line
        try:
            lines = inflater.decompress(b"".join(stream), size + 1)
        except INFLATE_ERROR:
            return None
        return lines if inflater.eof and len(lines) == size else None

    def _unfiltered(self, scanlines: list[bytes]) -> np.ndarray:
        """Pillow decodes them as one tall image. A filter reads the line above, so a blank one parts them."""
        from PIL import Image

        count, (height, width) = len(scanlines), self.shape[1:3]
        if not count:
            return np.empty((0, *self.shape[1:]), self.dtype)
        stream = zlib.compress(bytes(self._line).join([b"", *scanlines]), 0)
        tall = Image.frombytes(self._mode, (width, count * (height + 1)), stream, "zip", self._mode)
        return np.asarray(tall).reshape(count, height + 1, *self.shape[2:])[:, 1:]

    def _opened(self, content: Any) -> Any:
        from PIL import Image

        return Image.open(io.BytesIO(content), formats=DECODERS) if isinstance(content, bytes) else content

    def _survey(self, row: int) -> set[str]:
        try:
            image = self._opened(self.load(row))
            is_grey = image.mode in (*_GREY_MODES, "I", "F") or image.mode.startswith("I;")
            return _traits(image) | (set() if is_grey else {COLOUR})
        except _faults():
            return set()  # It is reported if it is read.

    def _pixels(self, content: Any, row: int, turn: bool = True) -> np.ndarray:
        from PIL import ImageOps

        try:
            image = self._opened(content)
            if others := _traits(image) - self._traits:
                trait = min(others).partition(",")[0]
                raise DataError(
                    f"A few images, such as {self.name(row)}, {trait}. Save all the images alike."
                )
            image = ImageOps.exif_transpose(image) if turn else image  # As a viewer shows it.
            if self.is_transparent:
                image = image.convert("RGBA")
            elif image.mode not in ("L", "RGB", "I", "F") and not image.mode.startswith("I;"):
                image = (
                    image.convert("L") if image.mode in _GREY_MODES else image.convert("RGBA").convert("RGB")
                )
            pixels = np.asarray(image)
        except DataError:
            raise
        except _faults() as error:
            cause = "it is no image" if "cannot identify" in str(error) else str(error).rstrip(".")
            raise DataError(f"Cannot decode {self.name(row)}: {cause}. Mend or remove it.") from error
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)

    def _decoded(self, row: int) -> np.ndarray:
        return self._pixels(self.load(row), row)

    def _fitted(self, row: int, content: Any = None) -> np.ndarray:
        """A row's pixels, in a shape that broadcasts to the others'."""
        pixels = self._decoded(row) if content is None else self._pixels(content, row)
        if pixels.shape[:2] != self.shape[1:3]:
            sizes = ["{1} x {0}".format(*shape) for shape in (self.shape[1:3], pixels.shape[:2])]
            raise DataError(
                f"The images differ in size: {self.name(0)} is {sizes[0]}, and {self.name(row)} is {sizes[1]}. "
                "A distance needs one size, so resize or crop them as your model's preprocessing does."
            )
        if pixels.ndim > len(self.shape) - 1 and (pixels == pixels[..., :1]).all():
            pixels = pixels[..., 0]
        if pixels.dtype != self.dtype or pixels.ndim > len(self.shape) - 1:
            what = "bit depth" if pixels.dtype != self.dtype else "being grey or in colour"
            raise DataError(
                f"{self.name(0)} and {self.name(row)} differ in {what}. Save all the images alike."
            )
        return pixels[..., None] if pixels.ndim < len(self.shape) - 1 else pixels


def _traits(image: Any) -> set[str]:
    """What a plain grey or RGB array of an image that was just opened would lose."""
    is_deep = (
        ";16" in str(getattr(image, "tile", ""))
        and image.mode in ("RGB", "RGBA", "LA")
        and image.format != "BMP"
    )
    found = {
        DEEP: is_deep,
        FRAMES: getattr(image, "is_animated", False)
        and image.format != "MPO",  # A camera's preview is no frame.
        INKS: image.mode == "CMYK",
        TRANSPARENT: image.has_transparency_data
        and image.convert("RGBA").getchannel("A").getextrema()[0] < 255,
    }
    return {trait for trait, holds in found.items() if holds}


def _faults() -> tuple[type[Exception], ...]:
    from PIL import Image

    return OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError


def cell_content(cell: Any, where: str) -> Any:
    """What `Pictures` loads from a table's cell: an open image, bytes, or Hugging Face's bytes and path."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if content is None:
        raise DataError(f"There is no image in {where}. Embed the images' bytes, or remove that row.")
    return content


def is_picture(cell: Any) -> bool:
    """Whether a table's cell holds an image."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if isinstance(content, bytes):
        return content.startswith((b"\x89PNG\r\n", b"\xff\xd8\xff", b"GIF8")) or content[8:12] == b"WEBP"
    return hasattr(content, "getbands")
