"""Records the checkout that is imported as a release: `python record.py COMMIT`, in here.

Then add what its triage writes, with `gpulib triage gather.py --out COMMIT/triage`.
"""

import dataclasses
import inspect
import json
import re
import shutil
import sys
from pathlib import Path

import typer.main

import gpulib

# Members that the manual does not offer, and Python's own machinery.
NOT_PUBLIC = {"arch", "is_ptx", "buffer", "offset", "__getstate__", "__reduce__", "__init__"}
NOT_PUBLIC |= {"__init_subclass__", "__subclasshook__", "__setattr__", "__delattr__"}


def parameters(function):
    """Each parameter's name, kind and default."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        {"name": p.name, "kind": p.kind.name, "default": default(p.default)}
        for p in found
        if p.name not in ("self", "cls")
    ]


def default(value):
    if value is inspect.Parameter.empty:
        return None
    return value.__name__ if callable(value) else repr(value)


def names():
    found = {}
    for module in (gpulib, gpulib.nn, gpulib.random):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters(value)
            if inspect.isclass(value) and not issubclass(value, Exception):
                found |= {f"{path}.{member}": each for member, each in members(value).items()}
    return found


def members(cls):
    found = {}
    for name in sorted(set(dir(cls)) - NOT_PUBLIC):
        value = getattr(cls, name)
        if name == "__call__" or not name.startswith("_"):
            found[name] = parameters(value) if inspect.isfunction(value) else None
            if found[name] and cls is gpulib.Array:  # its methods call the array `self` or `x`
                found[name] = [p for p in found[name] if p["name"] != "x"]
        elif name.startswith("__") and value is not getattr(object, name, None) and callable(value):
            found[name] = None
    if dataclasses.is_dataclass(cls):
        found |= {field.name: None for field in dataclasses.fields(cls)}
    return found


def flags():
    from gpulib.cli.app import app

    commands = typer.main.get_command(app).commands
    return {
        name: sorted(flag for p in command.params for flag in p.opts if flag.startswith("-"))
        for name, command in commands.items()
    }


def notebook_parameters(folder):
    found = {}
    for path in sorted(Path(folder).glob("*.ipynb")):
        cells = json.loads(path.read_text())["cells"]
        (cell,) = [c for c in cells if "parameters" in c["metadata"].get("tags", ())]
        values = {}
        exec("".join(cell["source"]), {}, values)
        found[path.name] = values
    return found


def examples(root):
    """Each page's Python examples, as one program."""
    found = {}
    for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        if blocks:
            found[page.name] = "\n".join(blocks)
    return found


def without_prose_and_outputs(path):
    notebook = json.loads(path.read_bytes())
    notebook["cells"] = [
        cell | {"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else cell
        for cell in notebook["cells"]
        if cell["cell_type"] == "code" or cell["metadata"].get("tags")
    ]
    return json.dumps(notebook, indent=1) + "\n"


def record_notebooks(root, folder):
    """The tour is kept whole, as a sample of what notebooks hold beside their code."""
    for path in root.glob("notebooks/*.ipynb"):
        is_tour = path.name == "00_start_here.ipynb"
        text = path.read_text("utf-8") if is_tour else without_prose_and_outputs(path)
        (folder / path.name).write_text(text, "utf-8")
    for path in root.glob("notebooks/programs/*.py"):
        (folder / "programs").mkdir(exist_ok=True)
        shutil.copy(path, folder / "programs")


def record_surface(root, file):
    surface = {
        "names": names(),
        "flags": flags(),
        "notebooks": notebook_parameters(root / "notebooks"),
        "examples": examples(root),
    }
    sections = [
        f'"{section}": {{\n'
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for section, entries in surface.items()
    ]
    file.write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    checkout, folder = Path(gpulib.__file__).parents[1], Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    record_notebooks(checkout, folder)
    record_surface(checkout, folder.with_name("surface.json"))
