"""What ElementwiseKernel and ReductionKernel share: parameters, types, and a generated kernel.

The user's snippets are set into a CUDA kernel, which is compiled for the dtypes and the numbers of
dimensions in the call. Arrays reach it as structs of a pointer, a shape and strides: see
CuPy's `carray.cuh`, or ours in `include/`.
"""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpulib.adapters.cupy.arguments import pack_array
from gpulib.adapters.cupy.arrays import ndarray, view
from gpulib.adapters.cupy.compiling import C_TYPES, PRELUDE, cupy_source, load_source
from gpulib.adapters.cupy.surface import leave_cupys_python
from gpulib.adapters.cupy.ufuncs import as_operand
from gpulib.adapters.origins import calling_sites, find_origins
from gpulib.adapters.refusals import refuse
from gpulib.faults import Line
from gpulib.runtime.entry import pack_parameters
from gpulib.runtime.launch import ArrayArgument, Launch, check_geometry
from gpulib.runtime.loading import KernelDescription


@dataclass(frozen=True)
class Declared:
    """One parameter of a list such as "raw T x, float32 y"."""

    name: str
    type: str  # a dtype's name, or one letter that stands for the dtype of an argument
    raw: bool  # the code indexes it by itself
    is_output: bool

    # As CuPy's ParameterInfo has them.
    dtype = property(lambda self: np.dtype(self.type) if len(self.type) > 1 else None)
    is_const = property(lambda self: not self.is_output)
    ctype = property(lambda self: C_TYPES.get(self.type, self.type))


class Bound(NamedTuple):
    """A parameter with its argument: an array as the kernel walks it, or a NumPy scalar."""

    declared: Declared
    value: Any
    given: Any  # before broadcasting, as a fault should describe it

    @property
    def is_array(self) -> bool:
        return isinstance(self.value, ndarray)

    @property
    def is_walked(self) -> bool:
        """Whether the code sees one element of it at a time."""
        return self.is_array and not self.declared.raw

    @property
    def c_type(self) -> str:
        if self.value.dtype.name not in C_TYPES:
            refuse(f"the dtype {self.value.dtype}, in an ElementwiseKernel or ReductionKernel,")
        return C_TYPES[self.value.dtype.name]

    def declaration(self) -> str:
        const = "" if self.declared.is_output else "const "
        if not self.is_array:
            return f"{const}{self.c_type} {self.declared.name}"
        name = f"_raw_{self.declared.name}" if self.is_walked else self.declared.name
        in_order = str(self.value._c_contiguous).lower()
        return f"{const}CArray<{self.c_type}, {self.value.ndim}, {in_order}, true> {name}"

    def element(self, indexer: str) -> str:
        """The statement that gives the code this array's element at an indexer's position."""
        const, name = "" if self.declared.is_output else "const ", self.declared.name
        return f"{const}{self.c_type} &{name} = _raw_{name}[{indexer}.get()];"

    def pack(self) -> bytes:
        return pack_array(self.value) if self.is_array else self.value.tobytes()


def pack_indexer(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"<{1 + len(shape)}q", prod(shape), *shape)


def _declare(text: str, is_output: bool) -> tuple[Declared, ...]:
    declared = []
    for part in filter(str.strip, text.split(",")):
        words = part.split()
        if len(words) < 2 or set(words[:-2]) - {"raw", "_non_const"}:
            raise ValueError(f'`{part.strip()}` is not a parameter, such as "raw float32 x".')
        type_name = words[-2] if len(words[-2]) == 1 else np.dtype(words[-2]).name
        declared.append(Declared(words[-1], type_name, "raw" in words[:-2], is_output))
    return tuple(declared)


class GeneratedKernel:
    def __init__(
        self,
        in_params: str,
        out_params: str,
        name: str,
        reduce_dims: bool,
        options: Sequence[str],
        snippets: dict[str, str],
    ) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError(f'Invalid kernel name: "{name}"')
        self.in_params, self.out_params = _declare(in_params, False), _declare(out_params, True)
        self._declared = self.in_params + self.out_params
        self.params = (*self._declared, Declared("_ind", "CIndexer", False, True))
        self.nin, self.nout, self.nargs = (
            len(self.in_params),
            len(self.out_params),
            len(self._declared),
        )
        self.name = self.__name__ = name
        self.reduce_dims, self._options = reduce_dims, tuple(options)
        self._snippets, self._sites = snippets, calling_sites()
        self._kernels: dict[str, KernelDescription] = {}

    @cached_property
    def _origins(self) -> dict[str, dict[int, Line]]:
        snippets = self._snippets.items()
        return {key: find_origins(text, self._sites) if text else {} for key, text in snippets}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_origins": self._origins, "_kernels": {}}

    def _checked_values(self, args: Sequence[Any]) -> list[Any]:
        if len(args) not in (self.nin, self.nargs):
            raise TypeError(
                f"Wrong number of arguments for {self.name!r}: it takes {self.nin}, or "
                f"{self.nargs} with its outputs, and got {len(args)}."
            )
        values = [as_operand(value, self.name) for value in args]
        if not all(isinstance(value, ndarray) for value in values[self.nin :]):
            raise TypeError(f"The outputs of {self.name}() must be CuPy arrays.")
        leave_cupys_python()
        return values

    def _dtypes(self, values: Sequence[Any]) -> dict[str, np.dtype[Any]]:
        """The dtype that each type stands for. Arrays decide it, and scalars are converted."""
        dtypes = {each.type: np.dtype(each.type) for each in self._declared if len(each.type) > 1}
        for declared, value in zip(self._declared, values, strict=False):
            if isinstance(value, ndarray):
                wanted = dtypes.setdefault(declared.type, value.dtype)
                if wanted != value.dtype:
                    raise TypeError(
                        f"Type is mismatched: `{declared.type} {declared.name}` of {self.name}() "
                        f"is {wanted}, and got an array of {value.dtype}."
                    )
        for declared in self._declared:
            if declared.type not in dtypes:
                raise KeyError(f"no array decides the type {declared.type} of {self.name}().")
        return dtypes

    def _bind(self, values: Sequence[Any], dtypes: dict[str, Any]) -> list[Bound]:
        bound = []
        for declared, value in zip(self._declared, values, strict=True):
            if not isinstance(value, ndarray):
                with np.errstate(all="ignore"):
                    value = np.array(value, dtypes[declared.type])[()]
            bound.append(Bound(declared, value, value))
        return bound

    def _launch_of(
        self,
        template: str,
        bound: list[Bound],
        dtypes: dict[str, Any],
        indexers: dict[str, tuple[int, ...]],
        grid: int,
        block: int,
    ) -> Launch:
        """`template` is the kernel's code, with a line such as `@operation` for each snippet."""
        parameters = [each.declaration() for each in bound]
        parameters += [f"CIndexer<{len(shape)}, true> {name}" for name, shape in indexers.items()]
        letters = {key: C_TYPES.get(dtype.name) for key, dtype in dtypes.items() if len(key) == 1}
        halves = sorted({each.c_type for each in bound} & {"float16", "bfloat16"})
        head = [
            *(f"#include <{header}>" for header in PRELUDE),
            *(f"#include <cupy/{half}.cuh>" for half in halves),
            *(f"typedef {c} {key};" for key, c in letters.items()),
        ]
        signature = f'extern "C" __global__ void {self.name}({", ".join(parameters)})'
        kernel = self._kernel("\n".join([*head, template.replace("@signature", signature)]))
        parts = [each.pack() for each in bound] + list(map(pack_indexer, indexers.values()))
        arrays = [_described(each) for each in bound if each.is_array]
        grid3, block3, _ = check_geometry(kernel, grid, block, 0)
        return Launch(kernel, grid3, block3, pack_parameters(kernel.slots, parts), arrays=arrays)

    def _kernel(self, template: str) -> KernelDescription:
        if template not in self._kernels:
            lines: list[str] = []
            starts: list[tuple[str, int]] = []
            for line in template.split("\n"):
                key = line.strip().removeprefix("@")
                if key in self._snippets:
                    starts.append((key, len(lines)))
                    lines += self._snippets[key].split("\n")
                else:
                    lines.append(line)
            module = load_source(cupy_source("\n".join(lines), self.name, self._options))
            origins = partial(self._origins_from, starts)
            self._kernels[template] = KernelDescription(module, self.name, origins=origins)
        return self._kernels[template]

    def _origins_from(self, starts: list[tuple[str, int]]) -> dict[int, Line]:
        """For a source that has each of these snippets after so many lines."""
        return {at + n: line for key, at in starts for n, line in self._origins[key].items()}


def _described(bound: Bound) -> ArrayArgument:
    array = bound.given
    layout = str(array.dtype), array.shape, array.itemsize, array.strides
    return ArrayArgument(bound.declared.name, array.data.ptr, *layout)


def broadcast_shape(params: Sequence[Declared], values: Sequence[Any]) -> tuple[int, ...] | None:
    """The shape that the arrays which are not raw make together. None if there is no such array."""
    pairs = zip(params, values, strict=False)
    shapes = [value.shape for each, value in pairs if isinstance(value, ndarray) and not each.raw]
    return np.broadcast_shapes(*shapes) if shapes else None


def with_layout(bound: Bound, host: np.ndarray) -> Bound:
    """The same argument, walked as `host`, which is a view of it."""
    return bound._replace(value=view(host, bound.value._buffer))


def flattened(bound: list[Bound], shape: tuple[int, ...]) -> tuple[list[Bound], tuple[int, ...]]:
    """Arrays that are all in C order are walked as one dimension, which spares divisions."""
    if not all(each.value._c_contiguous for each in bound if each.is_walked):
        return bound, shape
    flat = [with_layout(b, b.value._host.reshape(-1)) if b.is_walked else b for b in bound]
    return flat, (prod(shape),)
