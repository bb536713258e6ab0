"""A worker's Matplotlib back end: showing a figure sends it to the notebook."""

from base64 import b64encode
from io import BytesIO
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg

from gpulib.isolation.worker import publish

FigureCanvas = FigureCanvasAgg


def show(*args: Any, **options: Any) -> None:
    from matplotlib import pyplot

    try:
        for number in pyplot.get_fignums():
            figure, image = pyplot.figure(number), BytesIO()
            figure.savefig(image, format="png", bbox_inches="tight")
            publish({"text/plain": repr(figure), "image/png": b64encode(image.getvalue()).decode()})
    finally:
        pyplot.close("all")
