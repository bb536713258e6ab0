"""A reproducer notebook's form: building one from cells, saving it and reading it back."""

import json
from collections.abc import Iterable
from pathlib import Path
from textwrap import dedent

import nbformat
from nbformat import NotebookNode, v4

from gpulib.faults import GpulibError
from gpulib.runtime.cache import write_whole

FORMAT = 1
KERNELSPEC = {"name": "python3", "display_name": "Python 3 (ipykernel)", "language": "python"}


class NotebookError(GpulibError):
    """A notebook, or its `cases` cell, cannot be read."""


def markdown(text: str) -> NotebookNode:
    return v4.new_markdown_cell(dedent(text).strip())


def code(source: str) -> NotebookNode:
    return v4.new_code_cell(dedent(source).strip())


def parameters(source: str) -> NotebookNode:
    """The cell of defaults. papermill puts a case's values in a cell just after it."""
    return v4.new_code_cell(dedent(source).strip(), metadata={"tags": ["parameters"]})


def cases(text: str) -> NotebookNode:
    """The YAML list of parameter sets."""
    return v4.new_raw_cell(dedent(text).strip(), metadata={"tags": ["cases"]})


def build(cells: Iterable[NotebookNode]) -> NotebookNode:
    """A notebook of these cells. Ids go by position, so the same cells give the same file."""
    notebook = v4.new_notebook(metadata={"kernelspec": KERNELSPEC, "gpulib": {"format": FORMAT}})
    notebook.cells = [
        nbformat.from_dict({**cell, "id": f"cell-{index}"}) for index, cell in enumerate(cells)
    ]
    return notebook


def save(notebook: NotebookNode, path: Path) -> None:
    write_whole(path, nbformat.writes(notebook).encode() + b"\n")


def tagged(notebook: NotebookNode, tag: str) -> NotebookNode | None:
    """The one cell that carries `tag`, if any does."""
    cells = [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]
    if len(cells) > 1:
        raise NotebookError(f"{len(cells)} cells are tagged `{tag}`. Merge them into one.")
    return cells[0] if cells else None


def load(path: Path) -> NotebookNode:
    """Read a notebook, or raise NotebookError with what is wrong with the file."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise NotebookError(f"the file cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise NotebookError(f"not a notebook: its JSON is broken ({error}).") from None
    if not isinstance(content, dict) or content.get("nbformat") != 4:
        raise NotebookError("not a notebook in Jupyter's format 4. Save it from JupyterLab.")
    try:
        notebook = v4.upgrade(v4.to_notebook(content))
        for index, cell in enumerate(notebook.cells):
            cell.setdefault("id", f"cell-at-{index}")
            cell.metadata.tags = [tag.strip().lower() for tag in cell.metadata.get("tags", [])]
        nbformat.validate(notebook, relax_add_props=True)
        version = notebook.metadata.get("gpulib", {}).get("format", FORMAT)
    except (nbformat.ValidationError, AttributeError, KeyError, TypeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise NotebookError(f"not a valid notebook ({cause}).") from None
    if version != FORMAT:
        raise NotebookError(
            f"it is a reproducer in format {version}, and this gpulib reads format {FORMAT}. "
            "Upgrade gpulib."
        )
    return notebook
