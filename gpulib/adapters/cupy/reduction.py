"""`cupy.ReductionKernel`."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpulib.adapters.cupy.arrays import ndarray
from gpulib.adapters.cupy.generated import GeneratedKernel, broadcast_shape, flattened, with_layout
from gpulib.adapters.cupy.streams import handle_of
from gpulib.adapters.ordering import order
from gpulib.runtime.launch import Launch

MAX_THREADS = 256

# A block makes one output: each thread folds its share, and a tree folds the threads' results.
# So, as with CuPy, the fold must be associative, and the identity is used many times.
# The reduced axes come first, which gives CuPy's meanings to `_i` (the output's index), `_J` (the
# position along the reduced axes) and `_j` (the input's index).
TEMPLATE = """\
@preamble
typedef {reduce_type} _type_reduce;
@signature {{
  __shared__ __align__(16) char _storage[{max_threads} * sizeof(_type_reduce)];
  _type_reduce* _partial = reinterpret_cast<_type_reduce*>(_storage);
  auto _fold = [&](_type_reduce a, _type_reduce b) -> _type_reduce {{ return (
@reduce_expr
  ); }};
  const ptrdiff_t _i = blockIdx.x;
  _type_reduce _mine = _type_reduce({identity});
  for (int _J = threadIdx.x; _J * _out_ind.size() < _in_ind.size(); _J += blockDim.x) {{
    const ptrdiff_t _j = _J * _out_ind.size() + _i;
    _in_ind.set(_j);
    {inputs}
    _mine = _fold(_mine, static_cast<_type_reduce>(
@map_expr
    ));
  }}
  _partial[threadIdx.x] = _mine;
  for (unsigned _half = blockDim.x / 2; _half > 0; _half /= 2) {{
    __syncthreads();
    if (threadIdx.x < _half)
      _partial[threadIdx.x] = _fold(_partial[threadIdx.x], _partial[threadIdx.x + _half]);
  }}
  if (threadIdx.x == 0) {{
    _type_reduce a = _partial[0];
    _out_ind.set(_i);
    {outputs}
@post_map_expr
    ;
  }}
}}"""


class ReductionKernel(GeneratedKernel):
    def __init__(
        self,
        in_params: str,
        out_params: str,
        map_expr: str,
        reduce_expr: str,
        post_map_expr: str,
        identity: Any,
        name: str = "reduce_kernel",
        reduce_type: str | None = None,
        reduce_dims: bool = True,
        preamble: str = "",
        options: tuple[str, ...] = (),
    ) -> None:
        snippets = {
            "preamble": preamble,
            "map_expr": map_expr,
            "reduce_expr": reduce_expr,
            "post_map_expr": post_map_expr,
        }
        super().__init__(in_params, out_params, name, reduce_dims, options, snippets)
        self.identity = "" if identity is None else str(identity)
        self.reduce_type, self.options = reduce_type or self.out_params[0].ctype, options
        vars(self).update(snippets)

    def __call__(self, *args: Any, stream: Any = None, **options: Any) -> ndarray:
        launch, outputs = self._prepare(*args, **options)
        if launch:
            order.launch(launch, handle_of(stream))
        return outputs[0]

    def _prepare(
        self, *args: Any, out: Any = None, axis: Any = None, keepdims: bool = False
    ) -> tuple[Launch | None, list[ndarray]]:
        """The launch that this call makes, which is None for no outputs, and its outputs."""
        values = self._checked_values(args if out is None else (*args, out))
        shape = broadcast_shape(self.in_params, values)
        if shape is None:
            raise ValueError("Loop size is undecided. Pass an array that is not raw.")
        axes = range(len(shape))
        reduced = sorted(normalize_axis_tuple(axes if axis is None else axis, len(shape)))
        kept = [each for each in axes if each not in reduced]
        out_shape = tuple(
            1 if each in reduced else shape[each] for each in (axes if keepdims else kept)
        )
        dtypes = self._dtypes(values)
        outputs = values[self.nin :]
        outputs = outputs or [ndarray(out_shape, dtypes[each.type]) for each in self.out_params]
        for declared, output in zip(self.out_params, outputs, strict=True):
            if not declared.raw and output.shape != out_shape:
                raise ValueError(f"Out shape is mismatched: {output.shape}, and not {out_shape}.")
        if 0 in out_shape:
            return None, outputs
        if 0 in shape and not self.identity:
            raise ValueError(f"zero-size array to reduction {self.name}, which has no identity")

        bound = self._bind(values[: self.nin] + outputs, dtypes)
        inputs, results = bound[: self.nin], bound[self.nin :]
        for position, each in enumerate(inputs):
            if each.is_walked:
                host = np.broadcast_to(each.value._host, shape).transpose(reduced + kept)
                inputs[position] = with_layout(each, host)
        in_shape = tuple(shape[each] for each in reduced + kept)
        if self.reduce_dims:
            inputs, in_shape = flattened(inputs, in_shape)
            results, out_shape = flattened(results, out_shape)
        template = TEMPLATE.format(
            reduce_type=self.reduce_type,
            identity=self.identity,
            max_threads=MAX_THREADS,
            inputs=" ".join(each.element("_in_ind") for each in inputs if each.is_walked),
            outputs=" ".join(each.element("_out_ind") for each in results if each.is_walked),
        )
        folded = prod(shape[each] for each in reduced)
        block = min(MAX_THREADS, 1 << max(folded - 1, 1).bit_length())  # a power of two
        indexers = {"_in_ind": in_shape, "_out_ind": out_shape}
        launch = self._launch_of(
            template, inputs + results, dtypes, indexers, prod(out_shape), block
        )
        return launch, outputs
