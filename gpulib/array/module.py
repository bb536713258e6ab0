"""gpulib.Module: the runtime's module, with its variables as arrays."""

from gpulib.array.core import Array
from gpulib.runtime.module import BaseModule


class Module(BaseModule):
    """CUDA C++ with many kernels, compiled once, like `cupy.RawModule`.

    `name_expressions` lists the template instances to compile, such as "scale<float>".
    """

    def get_global(self, name: str) -> Array:
        """An array over a `__device__` or `__constant__` variable, in its own type and shape."""
        variable = self._variable(name)
        return Array(variable.buffer, variable.shape, variable.dtype)
