"""The `new method` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ..files import expand_user_path
from .options import create_option

app = typer.Typer(help="Create a plugin from a template.", no_args_is_help=True, rich_markup_mode=None)


@app.command("method")
def create_method(
    name: Annotated[str, typer.Argument(help="The method's name for -m, such as crop-vote.", metavar="NAME")],
    output: Annotated[
        Path | None, create_option(help="A new or empty directory. Default: ./NAME.", metavar="DIR")
    ] = None,
) -> None:
    """Write a small installable package with a working method and its test."""
    from .scaffold import write_method_package

    directory = expand_user_path(output or name)
    for path in write_method_package(name, directory):
        typer.echo(f"Wrote {path}")
    next_commands = [f"cd {shlex.quote(str(directory))}", 'pip install -e ".[test]"', "pytest"]
    typer.echo("\n  ".join(["Next:", *next_commands, f"tta-bench run -m zeroshot -m {name} -d digits --limit 200"]))
