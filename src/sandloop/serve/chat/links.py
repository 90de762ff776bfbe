"""Links in a reply, by which a person gets the files that the model has made."""

import mimetypes
import posixpath
import re
from collections.abc import Mapping
from urllib.parse import quote, unquote, urlsplit

from sandloop.core.errors import UsageError

MOST_LINKS = 20  # Beyond that, one more leads to an archive of all the files.
ARCHIVE = ""  # In place of a file's name.
ARCHIVE_NAME = "files.zip"
TOLD = "The user gets the files in {folder} as links and pictures under your reply, so name them without a path."
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/avif", "image/svg+xml")
_LINK = re.compile(r"(!?)\[([^\[\]\n]{0,300})\]\(<?(?:sandbox:|file://)?([^()<>\n]{1,1000})>?\)")
_FENCE = re.compile(r"^ {0,3}```", re.MULTILINE)


def checked_address(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_plain = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_plain = False
    if not is_plain or re.search(r"[\s()<>?#@]", url.strip()):
        raise UsageError("--links takes the address at which people reach this server, as in http://localhost:8000")
    return parts.geturl().rstrip("/").removesuffix("/v1")


def picture_type(name: str) -> str | None:
    kind = mimetypes.guess_type(f"file{posixpath.splitext(name)[1]}")[0]
    return kind if kind in _PICTURES else None


def with_links(text: str, ids: Mapping[str, str], address: str, output_dir: str) -> str:
    """The text with a link for each name in `ids` after it. The model's own links to them are made to work too."""
    urls = {
        name: f"{address}/files/{file_id}/{quote(posixpath.basename(name) or ARCHIVE_NAME, safe='')}"
        for name, file_id in ids.items()
    }
    shown = set()

    def mended(link: re.Match[str]) -> str:
        name = unquote(link[3]).removeprefix("./")
        for folder in (output_dir, posixpath.basename(output_dir)):
            name = name if name in urls else name.removeprefix(f"{folder}/")
        if not name or name not in urls:
            return link[0]
        shown.update([name] * bool(link[1]))
        return f"{link[1]}[{link[2]}]({urls[name]})"

    text = _LINK.sub(mended, text)
    text += "\n```" * (len(_FENCE.findall(text)) % 2)  # A reply that was cut off in a block of code.
    names = sorted(urls.keys() - {ARCHIVE}, key=lambda name: (name.count("/"), name))[:MOST_LINKS]
    pictures = [f"![{_label(name)}]({urls[name]})" for name in names if picture_type(name) and name not in shown]
    listed = [f"- [{_label(name)}]({urls[name]})" for name in names]
    listed += [f"- [All the files, as {ARCHIVE_NAME}]({urls[ARCHIVE]})"] if ARCHIVE in urls else []
    return "\n\n".join(filter(None, [text, *pictures, "\n".join(listed)]))


def _label(name: str) -> str:
    """Brackets become entities, since front ends take `\\[` for the start of a formula."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in name)
    return re.sub(r"[][\\`*<>&$~|]|(?<![^\W_])_|_(?![^\W_])", lambda mark: f"&#{ord(mark[0])};", printable)
