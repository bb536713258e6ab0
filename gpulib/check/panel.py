"""The JupyterLab panel: a control for each parameter, and a button that runs the notebook.

`show` writes the panel as a form. At a click on Run, `panel.js` has the Jupyter server start a new
kernel, and calls `run` there with what the form holds. The notebook's own kernel takes no part, so
it may be busy, or gone.
"""

import base64
import json
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from ipykernel import get_connection_file
from IPython.display import display
from jinja2 import Template
from nbformat import NotebookNode

from gpulib.faults import GpulibError
from gpulib.notebook import form, values
from gpulib.notebook.cases import Case
from gpulib.notebook.parameters import (
    Allowed,
    ParameterError,
    check_value,
    describe,
    describe_range,
)
from gpulib.notebook.saving import NOTE, PANEL_METADATA

NEWS = "application/vnd.gpulib.panel+json"  # the type of the outputs that `panel.js` reads


class Control(NamedTuple):
    """A parameter, as a field of the form. A list's field holds a position in the list."""

    name: str
    rule: Allowed
    default: Any

    @property
    def kind(self) -> str:
        if self.rule is bool:
            return "checkbox"
        if isinstance(self.rule, list | tuple):
            return "list"
        return "range" if isinstance(self.rule, range) else "text"

    @property
    def text(self) -> str:
        return self.default if self.rule is str else json.dumps(self.default, default=str)

    def read(self, typed: str) -> Any:
        """The field's value, read as in the `cases` cell and held to the parameter's rule."""
        if self.rule is str:
            return typed
        if isinstance(self.rule, list | tuple):
            return self.rule[int(typed)]
        example = 0.0 if self.rule is float else self.default  # its type says how to read the text
        try:
            value = values.convert(values.typed_value(typed), example)
        except ValueError as error:
            raise ParameterError(f"{self.name} {error}.") from None
        check_value(self.name, value, self.rule)
        return value


def show(allowed: dict[str, Allowed], defaults: dict[str, Any]) -> None:
    controls = [Control(name, rule, defaults[name]) for name, rule in allowed.items()]
    folder = Path(__file__).parent
    source = (folder / "panel.html").read_text(encoding="utf-8")
    html = Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        controls=controls,
        packed=base64.b64encode(cloudpickle.dumps(controls)).decode(),
        kernel=Path(get_connection_file()).stem.removeprefix("kernel-"),
        note=NOTE,
        describe_range=describe_range,
        script=(folder / "panel.js").read_text(encoding="utf-8"),
    )
    display({"text/html": html, "text/plain": NOTE}, raw=True, metadata=PANEL_METADATA)


def run(file: str, packed: str, typed: list[str]) -> None:
    """Run a saved notebook. `packed` holds the controls, and `typed` the text of each."""
    from gpulib.check.runner import run_case, with_values_in_place  # papermill is slow to load

    controls: list[Control] = pickle.loads(base64.b64decode(packed))
    try:
        chosen = {each.name: each.read(text) for each, text in zip(controls, typed, strict=True)}
        case = with_values_in_place(Case(Path(file), form.load(Path(file)), chosen))
    except form.NotebookError as error:
        return _tell(status="not run:", text=f"{file}: {error} Save the notebook, and try again.")
    except GpulibError as error:
        return _tell(status="not run:", text=str(error))

    def follow(cell: NotebookNode) -> None:
        progress = f"with {describe(chosen)}. Cell {cell.execution_count} is done."
        _tell(status="running", text=progress, html=_outputs_as_html(cell))

    _tell(status="running", text=f"with {describe(chosen)}.")
    result = run_case(case, watch=follow)
    if refusal := _refusal_of_a_value(result.executed):
        return _tell(status="not run:", text=refusal)
    lines = [f"on {result.backend} in {result.seconds:.1f} s, with {describe(chosen)}."]
    lines.append(result.reason or "Every check that ran held.")
    lines += [f"warning: {warning}" for warning in result.warnings]
    _tell(status=result.status, text="\n".join(lines))


def _tell(**news: str) -> None:
    display({NEWS: news}, raw=True)


def _outputs_as_html(cell: NotebookNode) -> str:
    from gpulib.check.rendering import outputs_as_html  # nbconvert is slow to load

    # The verdict gives an error's cell and message. Its traceback would bury them.
    return outputs_as_html([output for output in cell.outputs if output.output_type != "error"])


def _refusal_of_a_value(executed: NotebookNode | None) -> str | None:
    """A notebook may hold its parameters to rules of its own. Breaking one fails no check."""
    for cell in executed.cells if executed else []:
        for output in cell.get("outputs", []):
            if output.get("ename") == ParameterError.__name__:
                return output.evalue
    return None
