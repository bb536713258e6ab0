"""A notebook's cells and outputs as HTML, for the panel and for the page of a check."""

from functools import cache
from textwrap import indent

from nbconvert import HTMLExporter
from nbformat import NotebookNode, v4
from pygments.formatters import HtmlFormatter

STYLE = """
body { margin: 1em; font: 14px/1.5 system-ui, sans-serif; color: #111; background: #fff; }
pre { margin: 4px 0; white-space: pre-wrap; overflow-wrap: anywhere; }
img { max-width: 100%; }
table { border-collapse: collapse; }
th, td { padding: 2px 8px; border-bottom: 1px solid #ddd; }
.input { margin-top: 1em; }
.input_area { padding: 2px 8px; background: #f8f8f8; border: 1px solid #e0e0e0; }
.prompt { color: #666; font: 12px monospace; }
.output_stderr, .output_error { background: #fdd; }
.anchor-link, .output .prompt { display: none; }
/* The files beside a notebook are not in the report. */
a:not([href^="#"], [target]) { color: inherit; text-decoration: none; pointer-events: none; }
"""


def outputs_as_html(outputs: list[NotebookNode]) -> str:
    if not outputs:
        return ""
    notebook = v4.new_notebook(cells=[v4.new_code_cell(outputs=outputs)])
    return _exporter(with_code=False).from_notebook_node(notebook)[0]


def as_page(notebook: NotebookNode) -> str:
    """One case, without the list of all, as a document for an iframe's `srcdoc`."""
    cells = []
    for cell in notebook.cells:
        if cell.cell_type != "raw":
            cells.append(cell)
        elif "cases" not in cell.metadata.get("tags", []):
            # nbconvert would paste its text into the page as HTML.
            cells.append(v4.new_markdown_cell(indent(cell.source, "    "), id=cell.id))
    body = _exporter(with_code=True).from_notebook_node(NotebookNode(notebook, cells=cells))[0]
    colours = HtmlFormatter(nobackground=True).get_token_style_defs(".highlight")
    body = body.replace('<a href="http', '<a target="_blank" href="http')  # most refuse a frame
    # Without this base, a link within the document would lead to the page around it.
    head = f'<base href="about:srcdoc"><style>{STYLE}{"".join(colours)}</style>'
    return f"<!DOCTYPE html>{head}{body}"


@cache
def _exporter(with_code: bool) -> HTMLExporter:
    return HTMLExporter(
        template_name="basic", exclude_input=not with_code, exclude_output_prompt=True
    )
