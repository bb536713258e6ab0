"""`python -m gpulib.notebook.refresh NOTEBOOK ...` stores the emulator's outputs in notebooks."""

import json
import re
import sys
from pathlib import Path

from nbformat import NotebookNode, from_dict

from gpulib.check.runner import run_case
from gpulib.notebook import form
from gpulib.notebook.cases import Case
from gpulib.notebook.saving import note_output

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def refresh(path: Path) -> str | None:
    """Run the defaults and keep the outputs, without timings or widgets. Returns any complaint."""
    result = run_case(Case(path, form.load(path), {}), backend="cpu")
    if result.status != "passed" or result.executed is None:
        return f"left as it was, since it {result.status}: {result.reason}"
    notebook = result.executed
    for key in ("papermill", "widgets"):
        notebook.metadata.pop(key, None)
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        for key in ("papermill", "execution"):
            cell.metadata.pop(key, None)
        if not cell.metadata.tags:
            del cell.metadata["tags"]
        if cell.cell_type == "code":
            cell.outputs = _joined(cell.outputs)
            if re.search(r"(?m)^gpulib\.parameters\(\s*[^\s)]", cell.source):
                cell.outputs.append(from_dict(note_output()))
    form.save(notebook, path)
    folders = {path.absolute().parent, Path(__file__).parents[1], Path(sys.prefix), Path.home()}
    for cell in notebook.cells:
        for folder in folders:
            if f"{folder}/" in json.dumps(cell.get("outputs")):
                return f"cell {cell.execution_count} shows {folder}, a path of this machine."
    return None


def _joined(outputs: list[NotebookNode]) -> list[NotebookNode]:
    """Where a stream was cut into messages is a matter of timing."""
    joined: list[NotebookNode] = []
    for output in outputs:
        output.get("data", {}).pop(WIDGET_VIEW, None)
        if output.output_type == "stream" and joined and joined[-1].get("name") == output.name:
            joined[-1].text += output.text
        else:
            joined.append(output)
    return joined


def main(names: list[str]) -> int:
    status = 0
    for name in names:
        try:
            complaint = refresh(Path(name))
        except form.NotebookError as error:
            complaint = str(error)
        print(f"{name}: {complaint or 'refreshed'}")
        status |= bool(complaint)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
