"""`cupy.ElementwiseKernel`."""

from math import prod
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import ndarray
from gpulib.adapters.cupy.generated import GeneratedKernel, broadcast_shape, flattened, with_layout
from gpulib.adapters.cupy.streams import handle_of
from gpulib.adapters.ordering import order
from gpulib.runtime.launch import Launch

# The snippets may use `i`, `_ind` and `continue`, as CuPy documents.
TEMPLATE = """\
@preamble
@signature {{
@loop_prep
  ;
  CUPY_FOR(i, _ind.size()) {{
    _ind.set(i);
    {elements}
@operation
    ;
  }}
@after_loop
  ;
}}"""


class ElementwiseKernel(GeneratedKernel):
    def __init__(
        self,
        in_params: str,
        out_params: str,
        operation: str,
        name: str = "kernel",
        reduce_dims: bool = True,
        preamble: str = "",
        no_return: bool = False,
        return_tuple: bool = False,
        **kwargs: Any,
    ) -> None:
        snippets = {
            "preamble": preamble,
            "loop_prep": kwargs.get("loop_prep", ""),
            "operation": operation,
            "after_loop": kwargs.get("after_loop", ""),
        }
        if unknown := kwargs.keys() - {"options", "loop_prep", "after_loop"}:
            raise TypeError(f"ElementwiseKernel has no option `{unknown.pop()}`.")
        self.kwargs, options = kwargs, kwargs.get("options", ())
        super().__init__(in_params, out_params, name, reduce_dims, options, snippets)
        if any(declared.name == "i" for declared in self._declared):
            raise ValueError("Can not use 'i' as a parameter name")
        self.operation, self.preamble = operation, preamble
        self.no_return, self.return_tuple = no_return, return_tuple

    def __call__(self, *args: Any, stream: Any = None, **options: int) -> Any:
        launch, outputs = self._prepare(*args, **options)
        if launch:
            order.launch(launch, handle_of(stream))
        if self.no_return:
            return None
        return outputs[0] if self.nout == 1 and not self.return_tuple else tuple(outputs)

    def _prepare(
        self, *args: Any, size: int = -1, block_size: int = 128
    ) -> tuple[Launch | None, list[ndarray]]:
        """The launch that this call makes, which is None for no elements, and its outputs."""
        if block_size <= 0:
            raise ValueError("block_size must be greater than zero")
        values = self._checked_values(args)
        shape = self._loop_shape(values, size)
        dtypes = self._dtypes(values)
        outputs = values[self.nin :]
        if not outputs:
            if size == -1 and any(declared.raw for declared in self.out_params):
                raise ValueError("Output array size is Undecided. Pass a raw output, or size=.")
            outputs = [ndarray(shape, dtypes[declared.type]) for declared in self.out_params]
        for declared, output in zip(self.out_params, outputs, strict=True):
            if not declared.raw and output.shape != shape:
                raise ValueError(f"Out shape is mismatched: {output.shape}, and not {shape}.")
        if 0 in shape:
            return None, outputs
        bound = [
            with_layout(each, np.broadcast_to(each.value._host, shape)) if each.is_walked else each
            for each in self._bind(values[: self.nin] + outputs, dtypes)
        ]
        if self.reduce_dims:
            bound, shape = flattened(bound, shape)
        elements = " ".join(each.element("_ind") for each in bound if each.is_walked)
        template = TEMPLATE.format(elements=elements)
        block = min(block_size, prod(shape))
        grid = -(-prod(shape) // block)
        return self._launch_of(template, bound, dtypes, {"_ind": shape}, grid, block), outputs

    def _loop_shape(self, values: list[Any], size: int) -> tuple[int, ...]:
        shape = broadcast_shape(self._declared, values)
        if shape is None and size == -1:
            raise ValueError("Loop size is undecided. Pass an array that is not raw, or size=.")
        if shape is not None and size != -1:
            raise ValueError("Specified 'size' can be used only if all of the ndarray are 'raw'.")
        return (int(size),) if shape is None else shape
