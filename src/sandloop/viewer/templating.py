"""The templates of all pages."""

import time
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from sandloop.core.text.secrets import masked, shareable
from sandloop.core.text.wording import as_text, counted, listing
from sandloop.viewer import wording
from sandloop.viewer.endings import STATUSES
from sandloop.viewer.evaluation.rows import FILTERS
from sandloop.viewer.place import BATCH, PAGE_ROWS, Query
from sandloop.viewer.run.steps import call_parts

# Nothing can be fetched from anywhere else, whatever a page or a frame in it holds.
OFFLINE = (
    "base-uri 'none'; form-action 'none'; object-src 'none'; default-src data: blob: 'unsafe-inline' 'unsafe-eval'"
)


@cache
def asset(name: str) -> Markup:
    """A script or the style sheet."""
    return Markup(files("sandloop.viewer").joinpath("assets", name).read_text(encoding="utf-8"))


@cache
def templates() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("sandloop.viewer"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    pages.globals.update(wording=wording, counted=counted, listing=listing, as_text=as_text, shareable=shareable)
    pages.globals.update(asset=asset, call_parts=call_parts, Query=Query)
    pages.globals.update(OFFLINE=OFFLINE, STATUSES=STATUSES, FILTERS=FILTERS, PAGE_ROWS=PAGE_ROWS, BATCH=BATCH)
    pages.filters["when"] = lambda seconds: time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    pages.filters["number"] = "{:,}".format
    pages.filters["masked"] = masked
    pages.filters["ends"] = wording.ends
    return pages
