"""The `sandloop` command."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Collection
from typing import Annotated

import typer

from sandloop.cli.commands import apply, audit, chat, compare, doctor, eval, export, mcp, run, score, serve, train, view
from sandloop.cli.display.text import printable
from sandloop.cli.exits import FAILED, INTERRUPTED, WRONG_USE
from sandloop.core.errors import SandloopError, UsageError

COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run,
    "chat": chat.chat,
    "apply": apply.apply,
    "audit": audit.audit,
    "eval": eval.evaluate,
    "score": score.score,
    "compare": compare.compare,
    "train": train.train,
    "export": export.export,
    "serve": serve.serve,
    "mcp": mcp.mcp,
    "view": view.view,
    "doctor": doctor.doctor,
}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sandloop {version('sandloop')}")
        raise typer.Exit


def _sandloop(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Give any language model a computer: a disposable Linux sandbox and three tools."""


def make_app(wanted: Collection[str] = COMMANDS) -> typer.Typer:
    """Commands that are not `wanted` are only listed, since making all their flags would slow every start."""
    app = typer.Typer(
        callback=_sandloop,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,  # Rich's help pages would triple the time that --help takes.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, command in COMMANDS.items():
        app.command(name, help=command.__doc__)(command if name in wanted else lambda: None)
    return app


app = make_app()


def _start_logging() -> None:
    if not (level := os.environ.get("SANDLOOP_LOG", "").strip().upper()):
        return
    import logging

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return printable(super().format(record))

    if level not in logging.getLevelNamesMapping():
        raise UsageError(f"SANDLOOP_LOG cannot be {level.lower()!r}; use debug or error")
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter("%(asctime)s %(name)s: %(message)s"))
    logging.getLogger("sandloop").addHandler(handler)
    logging.getLogger("sandloop").setLevel(level)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"  # Not a line of source.
    warnings.filterwarnings("ignore", "Sampling parameters")  # A notice says so, by the option's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _start_logging()
        make_app(sys.argv[1:])(prog_name="sandloop")
    except SandloopError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(WRONG_USE if isinstance(error, UsageError) else FAILED)
    except OSError as error:  # A full disk, or a folder that has gone.
        where = f"{error.filename}: " if error.filename else ""
        print(printable(f"error: {where}{error.strerror or error}; mend that, and run it again"), file=sys.stderr)
        sys.exit(FAILED)
    except Exception as error:
        from sandloop.core.faults import report_fault

        cure = "please report it, with what SANDLOOP_LOG=debug shows"
        print(printable(f"error: {report_fault(error)}; {cure}"), file=sys.stderr)
        sys.exit(FAILED)
    except SystemExit as end:
        if end.code == INTERRUPTED:  # Python would wait for an abandoned download to finish.
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        raise
