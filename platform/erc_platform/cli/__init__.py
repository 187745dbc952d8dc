"""The `erc` command: it runs a command, prints its result, and turns errors into an exit status."""

import atexit
import functools
import gc
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

import erc_platform as erc
from erc_platform.cli import commands
from erc_platform.errors import UserError, disk_is_full

SETTINGS: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
app = typer.Typer(no_args_is_help=True, **SETTINGS)


def _stop(message: str, status: int) -> NoReturn:
    from erc_platform import console

    console.say(message, stderr=True)
    raise typer.Exit(status) from None


def _as_command(command: Callable[..., Any]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        from erc_platform import console, process_state, progress
        from erc_platform.hardware.allocator import collect_rarely

        collect_rarely()
        atexit.register(gc.freeze)  # A last collection would take half a second, to free what the system frees anyway.
        try:
            with process_state.restoring(), progress.reporting_to(console.ConsoleProgress()):
                process_state.interrupt_on_sigterm()
                process_state.on_exit(process_state.in_command.reset, process_state.in_command.set(True))
                for file in options.get("plugin") or ():
                    erc.load_plugin(file)
                if (result := command(**options)) is not None:
                    console.show(result)
        except UserError as error:
            _stop(f"Error: {error}", 2)
        except KeyboardInterrupt:
            _stop("Interrupted. Rerun the command to resume.", 1)
        except Exception as error:
            if not disk_is_full(error):
                raise
            cause = next(line for line in reversed(str(error).splitlines()) if disk_is_full(Exception(line)))
            _stop(f"Error: a disk is full ({cause.strip()}). Finished work is kept: free some space, and rerun.", 2)

    return run


def run_job(command: Callable[..., Any]) -> None:
    """Runs one command as a whole script."""
    job = typer.Typer(**SETTINGS)
    job.command()(_as_command(command))
    job()


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"erc-platform {erc.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Emotion recognition in conversation, on a laptop or a Ray cluster."""


for _command in commands.ALL:
    app.command()(_as_command(_command))
