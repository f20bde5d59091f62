"""Regenerate the manual's option tables, CLI reference and Python API reference from the code.

Run `python docs/generate_reference.py`. It replaces the text between each `<!-- generated: KIND ARGUMENT -->` marker
and the next `<!-- end generated -->` in docs/reference/.
"""

import ast
import importlib
import inspect
import re
import textwrap
from itertools import pairwise
from pathlib import Path

import typer

import tta_bench
from tta_bench.cli.app import app
from tta_bench.cli.listing import describe_options
from tta_bench.registry import METHODS

PAGES = sorted(Path(__file__).with_name("reference").glob("*.md"))
GENERATED_BLOCK = re.compile(r"(<!-- generated: (\w+) (\S+) -->\n).*?(<!-- end generated -->)", re.S)
MAX_SIGNATURE_LENGTH = 100


def format_table(header, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in [header, ["---"] * len(header), *rows]]
    return "\n".join(f"| {line} |" for line in lines)


def render_options(method_name):
    method_class = METHODS.load(method_name, tta_bench.Method)
    for heading, attribute in [("Option", "Config"), ("Training option", "TrainConfig")]:
        if config_class := getattr(method_class, attribute, None):
            rows = [[f"`{name}`", default, text] for name, default, text in describe_options(config_class)]
            yield format_table([heading, "Default", "Description"], rows)


def render_cli(command_line, command=None):
    command = command or typer.main.get_command(app)
    context = typer.Context(command)
    yield f"## {command_line}\n\n{command.help}"
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    if rows := [[f"`{usage}`", text] for usage, text in records]:
        yield format_table(["Argument or option", "Description"], rows)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from render_cli(f"{command_line} {name}", subcommand)


def render_api(module_name):
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        if not callable(value):  # The page's own text describes the constants.
            continue
        (node,) = ast.parse(textwrap.dedent(inspect.getsource(value))).body
        yield f"### {name}"
        if isinstance(node, ast.ClassDef):
            bases = [ast.unparse(base) for base in node.bases]
            yield f"```pyi\nclass {name}{f'({", ".join(bases)})' if bases else ''}\n```"
            yield ast.get_docstring(node)
            yield "\n".join(format_members(node))
        else:
            signature = format_signature(node)
            if len(signature) > MAX_SIGNATURE_LENGTH:
                signature = format_signature(node, multiline=True)
            yield f"```pyi\ndef {signature}\n```"
            yield ast.get_docstring(node)


def format_signature(function, multiline=False):
    """Return the signature without `self` or `cls`. With `multiline`, each parameter is on its own line."""
    parameters = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args)).replace("=", " = ")
    if multiline:
        parameters = "\n    " + re.sub(r", (?=\*|\w+: )", ",\n    ", parameters) + ",\n"
    return f"{function.name}({parameters})" + (f" -> {ast.unparse(function.returns)}" if function.returns else "")


def format_members(class_node):
    """Yield a list item for each public attribute and method. A string after an attribute is its docstring."""
    for node, next_node in pairwise([*class_node.body, None]):
        if isinstance(node, ast.AnnAssign):
            name, declaration = ast.unparse(node.target), ast.unparse(node)
            docstring = next_node.value.value if isinstance(next_node, ast.Expr) else None
        elif isinstance(node, ast.FunctionDef):
            name, declaration, docstring = node.name, format_signature(node), ast.get_docstring(node)
            if any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list):
                declaration = f"{name}: {ast.unparse(node.returns)}"
        else:
            continue
        if name == "__init__" or not name.startswith("_"):
            yield f"- `{declaration}`" + (f": {' '.join(docstring.split())}" if docstring else "")


def render_page(page):
    """Return the text of `page` with every generated block rendered from the current code."""
    renderers = {"options": render_options, "cli": render_cli, "api": render_api}

    def render_block(match):
        start_marker, kind, argument, end_marker = match.groups()
        paragraphs = filter(None, renderers[kind](argument))
        return "\n\n".join([start_marker.rstrip(), *paragraphs, end_marker])

    return GENERATED_BLOCK.sub(render_block, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render_page(page), "utf-8", newline="\n")
