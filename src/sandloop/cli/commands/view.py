"""`sandloop view`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sandloop.cli.commands.serve import require_serve
from sandloop.cli.exits import require_extra
from sandloop.core.errors import UsageError


def view(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A run, an evaluation, a training, or a folder that holds some.")
    ] = Path("runs"),
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write one page to send to someone.")] = None,
    atif: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a run as an ATIF trajectory.")] = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 takes a free one.")] = 0,
) -> None:
    """Browse runs, evaluations and trainings."""
    require_serve()
    require_extra("serve", "math_core")
    from sandloop.cli.signals import run_until_signalled
    from sandloop.evals.analysis.summary import summarise_lines
    from sandloop.integrations.atif import trajectory_json
    from sandloop.store.writing import write_atomically
    from sandloop.viewer.export import standalone_page

    if not folder.is_dir():
        raise UsageError(f"there is no folder {folder}; name one that holds runs")
    for path, make in ((html, lambda at: standalone_page(at, summarise_lines)), (atif, trajectory_json)):
        if path:
            text = make(folder)
            try:
                data = text.encode(errors="backslashreplace")
                # A device or a link, such as /dev/stdout, cannot be replaced.
                is_special = path.is_symlink() or (path.exists() and not path.is_file())
                path.write_bytes(data) if is_special else write_atomically(path, data)
            except OSError as error:
                raise UsageError(f"cannot write {path}: {error.strerror}") from None
    if not (html or atif):
        from sandloop.serve.viewer import serve_view

        run_until_signalled(serve_view(folder, summarise_lines, port, _announce))


def _announce(url: str) -> None:
    import os
    import webbrowser

    print(url, flush=True)
    print("Ctrl-C stops the viewer.", file=sys.stderr)
    # Without a desktop, Python would start a text browser in this terminal.
    if sys.stdout.isatty() and (sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
        webbrowser.open(url)
