"""Students' images: their positions in a cell's text, their storage, and their data URLs.

A notebook's cell refers to an image by its index, as `picture:#0`. An answer refers to it by its
file name in the store, as `picture:<hash>.png`. Marks directories store both forms.
"""

import base64
import hashlib
import html
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from PIL import Image, ImageOps

from pbtools._files import write_atomically

IMAGE_REFERENCE = re.compile(r"picture:([0-9a-f]{24}\.(?:png|jpeg|svg))")
IMAGE_MARKDOWN = re.compile(rf"!\[picture\]\({IMAGE_REFERENCE.pattern}\)")

_UNREADABLE = "unreadable"
_FORMATS = ("png", "jpeg", "svg")
_MAX_SIDE = 1800  # pixels; enough to read a photographed page
_MAX_PIXELS = 60_000_000

_DATA_URL = r"data:image/[\w+]{1,20};base64,(?P<data>[\w+/=]+)"
_EMBEDDED_IMAGE = re.compile(
    # A Markdown image with an optional title. Its URL may hold balanced parentheses.
    r"!\[[^\]]{0,500}\]\(\s*<?"
    r"(?P<markdown>data:image/[^)\s>]+|attachment:(?:[^()\n]|\([^()\n]{0,100}\)){1,500}?)"
    r""">?(?:\s+(?:"[^"\n]{0,500}"|'[^'\n]{0,500}'))?\s*\)"""
    r"""|<img\s[^>]{0,500}?src\s*=\s*(?P<quote>["']?)"""
    r"""(?P<html>(?:data:image/|attachment:)[^"<>\n]+?)(?P=quote)(?=[\s/>])(?!/[^>])[^>]{0,500}>"""
    # The target of a reference-style image, or a data URL anywhere else.
    r"|(?P<url>(?<=\]: )attachment:\S{1,500}|data:image/[\w+]{1,20};base64,[\w+/=]+)"
)
_INDEX_REFERENCE = re.compile(r"(?P<markdown>!\[picture\]\()?picture:#(\d{1,6})(?(markdown)\))")


def extract_images(text: str, attachments: Mapping[str, str]) -> tuple[str, list[str]]:
    """Replace each image in Markdown `text` by an index, and return the text and the images.

    Args:
        text: The source of a Markdown cell.
        attachments: The content of each of its attachments, by name. Those that `text` does not
            mention come last in the returned list.
    """
    indices: dict[str, int] = {}  # by content

    def replace_image(match: re.Match[str]) -> str:
        url = match["markdown"] or match["url"] or html.unescape(match["html"])
        name = url.removeprefix("attachment:")
        data_url = re.match(_DATA_URL, url)
        content = data_url["data"] if data_url else attachments.get(name)
        if not (content := content or attachments.get(unquote(name))):
            return match[0]
        reference = f"picture:#{indices.setdefault(content, len(indices))}"
        return reference if match["url"] else f"![picture]({reference})"

    text = _EMBEDDED_IMAGE.sub(replace_image, text)
    return text, list(dict.fromkeys([*indices, *attachments.values()]))


def insert_images(text: str, names: Sequence[str]) -> str:
    """Replace the indices from `extract_images` by `names`, and append the images with no index."""
    remaining = dict(enumerate(names))

    def replace_index(match: re.Match[str]) -> str:
        index = int(match[2])
        if index >= len(names):
            return match[0]
        remaining.pop(index, None)
        return format_image(names[index]) if match["markdown"] else f"picture:{names[index]}"

    text = _INDEX_REFERENCE.sub(replace_index, text)
    return "\n\n".join(filter(None, [text, *map(format_image, remaining.values())]))


def format_image(name: str) -> str:
    """Return the Markdown that shows the stored image `name`."""
    if name == _UNREADABLE:
        return "*(An image that could not be read; see the student's file.)*"
    return f"![picture](picture:{name})"


class ImageStore:
    """A directory of images, each named by the hash of its original content."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def add(self, content: bytes | str) -> str:
        """Store an image file, or a notebook's base64 or SVG text, and return its name."""
        try:
            if isinstance(content, str):
                is_svg = content.lstrip().startswith("<")
                content = content.encode(errors="replace") if is_svg else base64.b64decode(content)
            stem = hashlib.sha256(content).hexdigest()[:24]
            for image_format in _FORMATS:
                if (self._directory / f"{stem}.{image_format}").exists():
                    return f"{stem}.{image_format}"
            image_format, content = _downscale_image(content)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return _UNREADABLE
        write_atomically(self._directory / f"{stem}.{image_format}", content)
        return f"{stem}.{image_format}"

    def get_data_url(self, name: str) -> str:
        """Return the `src` of an <img>, in which even an SVG runs no script and fetches nothing."""
        subtype = name.rpartition(".")[2].replace("svg", "svg+xml")
        path = self._directory / name
        content = path.read_bytes() if path.exists() else b""
        return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def _downscale_image(content: bytes) -> tuple[str, bytes]:
    """Return the format and content of an upright copy, at most `_MAX_SIDE` pixels a side."""
    if content.lstrip().startswith(b"<") and b"<svg" in content:
        return "svg", content
    with Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP")) as original:
        if original.width * original.height > _MAX_PIXELS:
            raise ValueError(f"the image has more than {_MAX_PIXELS} pixels")
        image_format = "jpeg" if original.format in ("JPEG", "MPO") else "png"
        original.thumbnail((_MAX_SIDE, _MAX_SIDE))
        mode = "RGB" if image_format == "jpeg" else "RGBA"
        upright = ImageOps.exif_transpose(original).convert(mode)
    output = io.BytesIO()
    upright.save(output, image_format)
    return image_format, output.getvalue()
