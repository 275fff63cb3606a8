"""The entry point of the `roadseg` command.

A command's module imports only Typer, `options` and `console` at module level, and everything else inside the
command function. That keeps `--help` fast, and no command imports another's dependencies.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Annotated, Any, NoReturn

import typer

from roadseg import __version__
from roadseg.cli import compare, conflate, console, convert, evaluate, info, options, predict, train, vectorize, view
from roadseg.errors import RoadsegError, UsageError

EPILOG = options.format_examples(
    ("Extract the roads of one image:", "roadseg predict scene.tif"),
    ("Show the options of a command:", "roadseg predict --help"),
)

_INTERRUPTED_STATUS = 130  # Typer returns it for KeyboardInterrupt

app = typer.Typer(context_settings={"help_option_names": ["-h", "--help"]})
app.command(epilog=predict.EPILOG)(predict.predict)
app.command(epilog=vectorize.EPILOG)(vectorize.vectorize)
app.command(epilog=conflate.EPILOG)(conflate.conflate)
app.command(epilog=compare.EPILOG)(compare.compare)
app.command(epilog=convert.EPILOG)(convert.convert)
app.command(epilog=view.EPILOG)(view.view)
app.command(epilog=evaluate.EPILOG)(evaluate.evaluate)
app.command(epilog=train.EPILOG)(train.train)
app.command(epilog=info.EPILOG)(info.info)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        console.print_line(f"roadseg {__version__}")
        raise typer.Exit


@app.callback(epilog=EPILOG)
def _declare_global_options(
    version: Annotated[
        bool, options.define_option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Extract a routable road network from georeferenced imagery."""


def run_cli(arguments: Sequence[str] | None = None) -> int:
    """Run a command in this process and return its exit status. `arguments` defaults to `sys.argv[1:]`."""
    console.configure_logging()
    # Checked here because the error may be that the command line cannot be parsed.
    as_json = "--json" in takewhile("--".__ne__, sys.argv[1:] if arguments is None else arguments)
    try:
        exit_status = app(arguments, prog_name="roadseg", standalone_mode=False) or 0
    except typer.TyperException as error:
        _report_error(UsageError(f"{error.format_message().rstrip('.')}; see --help"), as_json)
        return error.exit_code
    except Exception as error:
        _report_error(error, as_json)
        return 2 if isinstance(error, UsageError) else 1
    if exit_status == _INTERRUPTED_STATUS and as_json:
        _print_failure(console.describe_failure(RoadsegError("interrupted")) | {"error_type": "interrupt"})
    return exit_status


def _report_error(error: Exception, as_json: bool) -> None:
    console.log_error(error)
    if as_json:
        _print_failure(console.describe_failure(error))


def _print_failure(record: dict[str, Any]) -> None:
    with suppress(OSError):  # the failure may be that stdout is closed
        console.print_json(record)


def main() -> NoReturn:
    """Run the command in `sys.argv` and terminate the process."""
    # Importing torch and Numba allocates about a million objects and no garbage. Traversing them in garbage
    # collections and finalizing them at exit takes longer than a small job, hence this threshold and `os._exit`.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name may not be encodable in stdout's encoding
    exit_status = run_cli(None if sys.argv[1:] else ["--help"])
    atexit._run_exitfuncs()
    try:
        sys.stdout.flush()
    except OSError:
        exit_status = exit_status or 1
    sys.stderr.flush()
    os._exit(exit_status)
