"""The `treeler` command. Each subcommand imports its workflow when it runs, so that `--help` needs no torch."""

import gc
import io
import signal
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from treeler_torch.cli import evaluating, extracting, inspecting, predicting, training
from treeler_torch.cli.common import escape_control_characters
from treeler_torch.errors import InputError, InputWarning

app = typer.Typer(
    help="Train and run taggers, parsers and classifiers.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class _Command(TyperCommand):
    """Rejects a repeated option that takes one value, of which Typer would silently use the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(args=list(args))
        for parameter, count in Counter(parameters).items():
            if count > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                raise InputError(f"{parameter.opts[0]} takes one value, but was given {count} times")
        return super().parse_args(ctx, args)


for module in (training, predicting, evaluating, inspecting, extracting):
    for command in module.COMMANDS:
        app.command(cls=_Command)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version  # not at the top: the import takes 30 ms of every command

        typer.echo(f"treeler-torch {version('treeler-torch')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Declare the options that precede the subcommand."""


def run(arguments: Sequence[str] | None = None) -> None:
    """`main`, as a process of its own."""
    # Importing torch and Numba makes a million lasting objects, which the collector would search again and again.
    gc.set_threshold(10_000, 10, 100)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy encoding must not abort the output
        sys.stdout.reconfigure(errors="backslashreplace")
    # An exception runs the `finally` blocks that delete temporary files; the signals' default action would not.
    for number in {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        main(arguments)
    finally:
        # This skips the slow final collection. Triton's bindings would report the uncollected objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    default_format = warnings.formatwarning

    def format_warning(message: Warning | str, category: type[Warning], *location: Any, **options: Any) -> str:
        if issubclass(category, InputWarning):
            return f"warning: {escape_control_characters(str(message))}\n"
        return default_format(message, category, *location, **options)

    warnings.formatwarning = format_warning
    try:
        app(arguments, prog_name="treeler")
    except InputError as error:
        sys.exit(f"error: {escape_control_characters(str(error))}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    finally:
        warnings.formatwarning = default_format
