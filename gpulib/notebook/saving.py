"""An extension of the Jupyter server that `gpulib lab` starts. It keeps the panel out of files.

A panel belongs to the session that made it. A file gets a note in its place.
"""

from typing import Any

PANEL_METADATA = {"gpulib": {"panel": True}}
NOTE = "For a panel that reruns the notebook with other values, choose Run All Cells in JupyterLab."


def is_of_the_panel(output: dict[str, Any]) -> bool:
    return output.get("metadata", {}).get("gpulib") == PANEL_METADATA["gpulib"]


def note_output() -> dict[str, Any]:
    data = {"text/html": f"<p><i>{NOTE}</i></p>", "text/plain": NOTE}
    return {"output_type": "display_data", "data": data, "metadata": PANEL_METADATA}


def _replace_panels(model: dict[str, Any], **_: Any) -> None:
    if model.get("type") != "notebook":
        return
    for cell in model["content"].get("cells", []):
        outputs = cell.get("outputs", [])
        if any(map(is_of_the_panel, outputs)):
            cell["outputs"] = [*(out for out in outputs if not is_of_the_panel(out)), note_output()]


def _load_jupyter_server_extension(server: Any) -> None:  # Jupyter looks for these two names
    server.contents_manager.register_pre_save_hook(_replace_panels)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]
