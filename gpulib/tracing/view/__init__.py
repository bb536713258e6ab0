"""A trace in a notebook: HTML that is complete without scripts, and a script that adds controls.

page.py      puts the page together, within its limit of size; start here
stepper.py   the steps of the threads that fit, as data for the script
maps.py      each array's pictures
text.py      the same as plain text
page.html, page.js
"""

from gpulib.tracing.view.page import TraceView

__all__ = ["TraceView"]
