"""`sandloop serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sandloop.cli import options as shared
from sandloop.cli.exits import require_extra
from sandloop.runs.options.settings import KINDS, settings_from


def require_serve() -> None:
    require_extra("serve", "fastapi", "uvicorn", "jinja2", "scipy")


@shared.with_options(shared.flags(*KINDS, but="mode publish keep"))
def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Beyond loopback it needs $SANDLOOP_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    jobs: Annotated[int, typer.Option("-j", "--jobs", metavar="N", min=1, help="Requests at once.")] = 256,
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="DIR", help="Where each request's run folder goes.")
    ] = Path("runs"),
    links: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where people reach this server. Replies then end with links to their files."),
    ] = None,
    idle_time: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long a sandbox waits for its next request.")
    ] = 600,
    idle_sandboxes: Annotated[int, typer.Option(metavar="N", min=0, help="How many sandboxes may wait so.")] = 32,
    keep_runs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Remove the server's run folders but the newest N.")
    ] = None,
    **options: Any,
) -> None:
    """Serve the OpenAI API with a model that has a computer."""
    require_serve()
    from sandloop.cli.display.terminal import Terminal
    from sandloop.cli.signals import run_until_signalled
    from sandloop.serve.chat.app import serve_chat
    from sandloop.serve.chat.links import checked_address
    from sandloop.serve.chat.service import Keeping

    keeping = Keeping(idle_time, idle_sandboxes, keep_runs, None if links is None else checked_address(links))
    run_until_signalled(serve_chat(settings_from(**options), (host, port), out, jobs, Terminal().show, keeping))
