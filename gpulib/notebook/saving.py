"""An extension of the Jupyter server that `gpulib lab` starts. It keeps the panel out of files.

The panel is a widget, which means nothing without the kernel that made it.
"""

from typing import Any

PANEL_METADATA = {"gpulib": {"panel": True}}
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def is_of_the_panel(output: dict[str, Any]) -> bool:
    return output.get("metadata", {}).get("gpulib") == PANEL_METADATA["gpulib"]


def _drop_panels(model: dict[str, Any], **_: Any) -> None:
    if model.get("type") != "notebook":
        return
    for cell in model["content"].get("cells", []):
        if "outputs" in cell:
            cell["outputs"] = [output for output in cell["outputs"] if not is_of_the_panel(output)]


def _load_jupyter_server_extension(server: Any) -> None:  # Jupyter looks for these two names
    server.contents_manager.register_pre_save_hook(_drop_panels)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]
