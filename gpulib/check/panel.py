"""The JupyterLab panel: a control for each parameter, and a button that runs the notebook."""

import json
import threading
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from IPython.display import display
from nbformat import NotebookNode
from traitlets import CUnicode

from gpulib.faults import GpulibError
from gpulib.notebook import form, values
from gpulib.notebook.cases import Case
from gpulib.notebook.parameters import Allowed, check_value, describe, describe_range
from gpulib.notebook.saving import PANEL_METADATA, WIDGET_VIEW

WRAPPED = {"flex_flow": "row wrap", "grid_gap": "0 1.5em"}
COLOURS = {"passed": "success", "failed": "error"}
PASSED = "Every check in the notebook held, so a bug that it expects did reproduce."

# A widget dies with its kernel, but its output stays in the notebook. After a restart it would
# look alive, and in a reopened file it would be an error. This note then takes its place.
NOTE = """
<p class="gpulib-note">Run this cell to get a panel that reruns the notebook with other values.</p>
<style>
.jp-OutputArea:has(.gpulib-panel:not(.jupyter-widgets-disconnected))
  > :has(.gpulib-note),
.jp-OutputArea
  > :has(.gpulib-note) + :not(:has(.gpulib-panel:not(.jupyter-widgets-disconnected)))
  :is(.jupyter-widgets, .lm-Panel.jp-OutputArea-output)
{ display: none !important }
</style>
"""


class TextField(widgets.Text):
    """Holds a value as it was typed. A slider or a number box would change a wrong one silently."""

    value = CUnicode().tag(sync=True)


class Panel:
    """Runs the saved notebook in a kernel of its own, so this one stays free and unchanged."""

    def __init__(self, file: Path, allowed: dict[str, Allowed], values: dict[str, Any]) -> None:
        self.file, self.allowed, self.values = file, allowed, values
        self.running = False
        self.stopping = threading.Event()
        self.controls = {name: _control(name, allowed[name], values[name]) for name in allowed}
        self.run_button = widgets.Button(description="Run", icon="play", button_style="primary")
        self.run_button.on_click(self.start)
        self.stop_button = widgets.Button(description="Stop", icon="stop", disabled=True)
        self.stop_button.on_click(lambda _: self.stopping.set())
        self.verdict = widgets.HTML("Runs the notebook as last saved, with these values.")
        self.output = widgets.Output()

    def show(self) -> None:
        controls = [_with_slider(self.controls[name], rule) for name, rule in self.allowed.items()]
        rows = [
            widgets.HBox(controls, layout=WRAPPED),
            widgets.HBox([self.run_button, self.stop_button]),
            self.verdict,
            self.output,
        ]
        frame = {"border": "1px solid var(--jp-border-color2)", "padding": "6px"}
        box = widgets.VBox(rows, layout=frame)
        box.add_class("gpulib-panel")
        view = {"model_id": box.model_id, "version_major": 2, "version_minor": 0}
        for data in ({"text/html": NOTE}, {WIDGET_VIEW: view}):
            display(data, raw=True, metadata=PANEL_METADATA)

    def start(self, _button: object = None) -> None:
        if self.running:  # a double click is sent before the browser disables the button
            return
        self._set_running(True)
        self.stopping.clear()
        self.verdict.value = "Running&hellip;"
        self.output.outputs = ()
        threading.Thread(target=self.run, daemon=True).start()

    def run(self) -> None:
        try:
            self._run({name: self._chosen(name) for name in self.controls})
        except form.NotebookError as error:
            advice = "Save the notebook, and restart its kernel if it was renamed."
            self._announce("not run:", f"{self.file.name}: {error} {advice}")
        except GpulibError as error:
            self._announce("not run:", str(error))
        finally:
            self._set_running(False)

    def _run(self, chosen: dict[str, Any]) -> None:
        from gpulib.check.runner import run_case, with_values_in_place  # papermill is slow to load

        case = with_values_in_place(Case(self.file, form.load(self.file), chosen))
        result = run_case(case, watch=self._follow, abandoned=self.stopping.is_set)
        where = f"on {result.backend} in {result.seconds:.1f} s, with {describe(chosen)}."
        if self.stopping.is_set():
            self._announce("stopped", where)
        else:
            warnings = [f"warning: {warning}" for warning in result.warnings]
            self._announce(result.status, "\n".join([where, result.reason or PASSED, *warnings]))

    def _set_running(self, running: bool) -> None:
        self.running = running
        self.run_button.disabled = running
        self.stop_button.disabled = not running

    def _follow(self, cell: NotebookNode) -> None:
        self.verdict.value = f"Running&hellip; cell {cell.execution_count} is done."
        # The verdict gives an error's cell and message. Its traceback would bury them.
        self.output.outputs += tuple(out for out in cell.outputs if out.output_type != "error")

    def _chosen(self, name: str) -> Any:
        """A control's value, read as in the `cases` cell and held to the parameter's rule."""
        rule, control = self.allowed[name], self.controls[name]
        if rule is str or not isinstance(control, TextField):
            return control.value
        default = 0.0 if rule is float else self.values[name]  # its type says how to read the text
        try:
            value = values.convert(values.compose(control.value) or values.NOTHING, default)
        except form.NotebookError as error:
            raise GpulibError(f"{name}: {error}") from None
        except ValueError as error:
            raise GpulibError(f"{name} {error}.") from None
        check_value(name, value, rule)
        return value

    def _announce(self, status: str, text: str) -> None:
        colour = f"var(--jp-{COLOURS.get(status, 'warn')}-color1)"
        self.verdict.value = (
            '<div style="white-space: pre-wrap; overflow-wrap: anywhere; line-height: 1.5">'
            f'<b style="color: {colour}">{status}</b> {escape(text)}</div>'
        )


def _control(name: str, rule: Allowed, value: Any) -> widgets.Widget:
    label = {"description": name, "style": {"description_width": "initial"}}
    if rule is bool:
        return widgets.Checkbox(value=value, **label)
    if isinstance(rule, list | tuple):
        options = [(str(choice), choice) for choice in rule]
        return widgets.Dropdown(options=options, index=list(rule).index(value), **label)
    # The text is sent once, as the field loses the focus, and so always ahead of a click on Run.
    text = value if rule is str else json.dumps(value, default=str)
    hint = describe_range(rule) if isinstance(rule, range) else ""
    return TextField(value=text, placeholder=hint, continuous_update=False, **label)


def _with_slider(control: widgets.Widget, rule: Allowed) -> widgets.Widget:
    """A range's field gets a slider. It only writes into the field, which is what Run reads."""
    if not isinstance(rule, range):
        return control
    low, high = sorted((rule[0], rule[-1]))
    slider = widgets.IntSlider(int(control.value), low, high, abs(rule.step), readout=False)

    def follow_field(_change: object) -> None:
        if control.value.isdecimal() and int(control.value[:20]) in rule:
            slider.value = int(control.value[:20])

    slider.observe(lambda change: setattr(control, "value", change.new), "value")
    control.observe(follow_field, "value")
    control.layout.width, slider.layout.width = f"{len(control.description) + 14}ch", "12em"
    return widgets.HBox([control, slider])
