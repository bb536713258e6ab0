"""A worker's Matplotlib back end: showing a figure sends it to the notebook."""

from matplotlib.backends.backend_agg import FigureCanvasAgg as FigureCanvas

from gpulib.isolation.display import show_figures as show

__all__ = ["FigureCanvas", "show"]  # the names that Matplotlib looks for
