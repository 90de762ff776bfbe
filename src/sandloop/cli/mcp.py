"""`sandloop mcp`."""

from typing import Any

from sandloop.cli import options as shared
from sandloop.cli.serve import require_serve


@shared.with_options(shared.INPUTS, shared.POLICY, shared.SANDBOX)
def mcp(out: shared.Out = None, **options: Any) -> None:
    """Give an MCP client the sandbox's tools, on standard input and output."""
    require_serve()
    from sandloop.cli.signals import run_until_signalled
    from sandloop.cli.terminal import Terminal
    from sandloop.runs import settings_from
    from sandloop.serve.mcp import serve_mcp

    run_until_signalled(serve_mcp(settings_from(**options), out, Terminal().show))
