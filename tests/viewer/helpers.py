from pathlib import Path

from sandloop.evals.analysis.summary import summarise_lines
from sandloop.viewer.export import standalone_page

TESTS = Path(__file__).parents[1]
MARKUP = "<img src=x onerror=document.title=1><b id=bold>\"'"


def exported(folder, into):
    """The address of a folder's export, which lies apart from it."""
    (into / "sent.html").write_text(standalone_page(folder, summarise_lines))
    return (into / "sent.html").as_uri()


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.path().read_bytes()


def overflow(page, address):
    """How many pixels a page is wider than a phone, with every fold open."""
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(address)
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")
