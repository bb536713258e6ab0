"""The JupyterLab panel: a control for each parameter, and a button that runs the notebook."""

import json
import threading
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from gpulib.faults import GpulibError
from gpulib.notebook.parameters import Allowed, describe

FIELDS = {
    bool: widgets.Checkbox,
    int: widgets.IntText,
    float: widgets.FloatText,
    str: widgets.Text,
}
WRAPPED = {"flex_flow": "row wrap", "grid_gap": "0 1.5em"}
COLOURS = {"passed": "success", "failed": "error", "skipped": "warn"}


class Panel:
    """Runs the saved notebook in a kernel of its own, so this one stays free and unchanged."""

    def __init__(self, file: Path, allowed: dict[str, Allowed], values: dict[str, Any]) -> None:
        self.file, self.allowed, self.values = file, allowed, values
        self.controls = {name: _control(name, allowed[name], values[name]) for name in allowed}
        self.button = widgets.Button(description="Run", icon="play", button_style="primary")
        self.button.on_click(self.start)
        self.verdict = widgets.HTML("Runs the notebook as last saved, with these values.")
        self.output = widgets.Output(layout={"max_height": "32em", "overflow": "auto"})

    def show(self) -> None:
        rows = [
            widgets.HBox(list(self.controls.values()), layout=WRAPPED),
            widgets.HBox([self.button, self.verdict], layout=WRAPPED),
            self.output,
        ]
        frame = {"border": "1px solid var(--jp-border-color2)", "padding": "6px"}
        box = widgets.VBox(rows, layout=frame)
        # Without its text form, a notebook that is saved with the panel still satisfies nbval.
        display(box, exclude=["text/plain"])

    def start(self, _button: object = None) -> None:
        self.button.disabled = True
        self.verdict.value = "Running&hellip;"
        self.output.outputs = ()
        threading.Thread(target=self.run, daemon=True).start()

    def run(self) -> None:
        from gpulib.check.runner import run_case
        from gpulib.notebook import form
        from gpulib.notebook.cases import Case

        try:
            chosen = {name: self._chosen(name) for name in self.controls}
            result = run_case(Case(self.file, form.load(self.file), chosen), watch=self._follow)
            where = f"on {result.backend} in {result.seconds:.1f} s, with {describe(chosen)}"
            self._announce(result.status, f"{where}. {result.reason or ''}")
        except form.NotebookError as error:
            advice = "Save the notebook, and restart its kernel if it was renamed."
            self._announce("failed", f"{self.file.name}: {error} {advice}")
        except GpulibError as error:
            self._announce("failed", str(error))
        finally:
            self.button.disabled = False

    def _follow(self, cell: Any) -> None:
        self.verdict.value = f"Running&hellip; cell {cell.execution_count} is done."
        self.output.outputs += tuple(cell.outputs)

    def _chosen(self, name: str) -> Any:
        from gpulib.notebook import values

        rule, value = self.allowed[name], self.controls[name].value
        if not isinstance(rule, type) or rule in FIELDS:
            return value
        try:
            return values.convert(values.compose(value) or values.NOTHING, self.values[name])
        except (ValueError, GpulibError) as error:
            raise GpulibError(f"{name}: {error}") from None

    def _announce(self, status: str, text: str) -> None:
        colour = f"var(--jp-{COLOURS[status]}-color1)"
        self.verdict.value = f'<b style="color: {colour}">{status}</b> {escape(text)}'


def _control(name: str, rule: Allowed, value: Any) -> widgets.Widget:
    label = {"description": name, "style": {"description_width": "initial"}}
    if isinstance(rule, range):
        low, high = sorted((rule[0], rule[-1]))
        return widgets.IntSlider(value, min=low, max=high, step=abs(rule.step), **label)
    if not isinstance(rule, type):
        options = [(str(choice), choice) for choice in rule]
        return widgets.Dropdown(options=options, index=list(rule).index(value), **label)
    if rule in FIELDS:
        return FIELDS[rule](value=value, **label)
    return widgets.Text(value=json.dumps(value, default=str), **label)
