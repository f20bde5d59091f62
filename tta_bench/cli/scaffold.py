"""Create a method's package from the templates."""

import keyword
import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from ..errors import UsageError
from ..files import write_files
from ..registry import METHODS

TEMPLATES = {
    ".gitignore": "gitignore.in",
    "README.md": "README.md.in",
    "src/$package/__init__.py": None,
    "src/$package/method.py": "method.py.in",
    "tests/test_$package.py": "test_method.py.in",
    "pyproject.toml": "pyproject.toml.in",
}


def write_method_package(name: str, directory: Path) -> list[Path]:
    """Write the package of the method `name` into `directory`, which must be new or empty, and return its files."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise UsageError(f"Invalid method name {name!r}. Start with a letter and join words with -, as in crop-vote.")
    words = re.split(r"[-_]", name)
    # The prefix prevents a method named `clip` or `random` from shadowing a library.
    package = "_".join(["tta", *words]).lower()
    class_name = "".join(word[0].upper() + word[1:] for word in words)
    if keyword.iskeyword(class_name):
        class_name += "Method"
    if name in METHODS.names():
        raise UsageError(f"A method named {name} is already installed. Choose another name.")
    if find_spec(package):
        raise UsageError(f"The package {package} is already installed. Choose another name.")
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} exists and is not an empty directory. Choose another name or --output.")
    substitutions = {"name": name, "package": package, "class_name": class_name}
    written_paths = []
    for path_template, template_name in TEMPLATES.items():
        text = files(__package__).joinpath("templates", template_name).read_text("utf-8") if template_name else ""
        path = directory / Template(path_template).substitute(substitutions)
        write_files(path.parent, {path.name: Template(text).substitute(substitutions).encode()})
        written_paths.append(path)
    return written_paths
