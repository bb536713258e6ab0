"""Rich output from a worker: `display`, and Matplotlib's figures."""

import sys
from base64 import b64encode
from io import BytesIO
from typing import Any

from gpulib.isolation import supervised


def display(*values: Any) -> None:
    """IPython's `display`, for code in a worker."""
    from IPython.core.formatters import DisplayFormatter

    for value in values:
        supervised.ask(DisplayFormatter().format(value)[0])


def show_figures(*args: Any, **options: Any) -> None:
    """Send the open figures to the notebook, and close them."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is None:
        return
    try:
        for number in pyplot.get_fignums():
            figure, image = pyplot.figure(number), BytesIO()
            figure.savefig(image, format="png", bbox_inches="tight")
            png = b64encode(image.getvalue()).decode()
            supervised.ask({"text/plain": repr(figure), "image/png": png})
    finally:
        pyplot.close("all")
