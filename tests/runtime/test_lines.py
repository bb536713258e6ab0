"""A line in a notebook is named by its cell, under every supported IPython."""

import subprocess
import sys

import pytest

SESSION = """
import sys
from ipykernel.compiler import XCachingCompiler
from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

if hasattr(CachingCompiler, "format_code_name"):
    del CachingCompiler.format_code_name  # IPython 7 lacks it
shell = InteractiveShell.instance(
    config=Config({"HistoryManager": {"hist_file": ":memory:"}}),
    compiler_class=globals()[sys.argv[1]],
)
for cell in (
    "from gpulib.runtime.lines import locate, user_site",
    "def here():\\n    return locate(user_site())\\n\\n",
    "print(here(), '|', locate(user_site()))",
):
    shell.run_cell(cell, store_history=True)
"""


@pytest.mark.parametrize("compiler", ["CachingCompiler", "XCachingCompiler"])
def test_cells_are_named_without_ipythons_own_table(compiler):
    done = subprocess.run([sys.executable, "-c", SESSION, compiler], capture_output=True, text=True)
    assert done.stdout == "cell 2, line 2 | cell 3, line 1\n", done.stderr
