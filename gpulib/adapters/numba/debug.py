"""A Numba kernel's debug build, which describes its variables for faults and traces."""

import warnings
from typing import Any
from unittest.mock import patch

from numba.cuda import dispatcher, lowering

from gpulib.adapters.numba.linking import kernel_ptx
from gpulib.adapters.numba.variables import numbers_in_memory
from gpulib.runtime.backends.protocol import Backend
from gpulib.runtime.loading import LoadedModule
from gpulib.runtime.source import Source


class NumbaModule(LoadedModule):
    """`kernel` is Numba's, compiled for one signature."""

    def __init__(self, source: Source, backend: Backend, kernel: Any) -> None:
        self.kernel = kernel
        super().__init__(source, backend)

    def _debug_ptx(self) -> str | None:
        kernel = self.kernel
        links = list(kernel._codelibrary._linking_files)
        # Numba zeroes a variable after its last use, and would describe that as its value.
        keeping_values = patch.object(lowering.CUDALower, "delvar", lambda self, name: None)
        try:
            with keeping_values, numbers_in_memory(), warnings.catch_warnings(action="ignore"):
                debug = dispatcher._Kernel(
                    kernel.py_func, kernel.argument_types, link=links, debug=True, opt=False
                )
                ptx = kernel_ptx(debug._codelibrary)
        except Exception:  # whatever stops this second build must not hide the first one's fault
            return None
        return ptx.replace(debug.entry_name, kernel.entry_name)
