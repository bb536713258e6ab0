"""`cupy.testing`: assertions, sample arrays, and the decorators that repeat or compare a test."""

import inspect
import itertools
import sys
import unittest
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from importlib import import_module, metadata
from math import prod
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import ndarray
from gpulib.adapters.cupy.functions import asarray, asnumpy
from gpulib.adapters.refusals import refuse

Test = Callable[..., Any]
Decorator = Callable[[Any], Any]
Combination = dict[str, Any]

# NumPy's letters for the types.
FLOATS, SIGNED, UNSIGNED, BOOL, COMPLEX = "dfe", "bhilq", "BHILQ", "?", "FD"


def on_host(assertion: Callable[..., None]) -> Callable[..., None]:
    """One of `numpy.testing`'s assertions, for arrays on the device or on the host."""

    @wraps(assertion)
    def compare(*args: Any, strides_check: bool = False, **kwargs: Any) -> None:
        __tracebackhide__ = True
        assertion(*map(_to_host, args), **{key: _to_host(arg) for key, arg in kwargs.items()})

    return compare


def _to_host(value: Any) -> Any:
    return asnumpy(value) if isinstance(value, ndarray) else value


def shaped_arange(shape: Any, xp: Any = None, dtype: Any = np.float32, order: Any = "C") -> Any:
    numbers: Any = np.arange(1, prod(shape) + 1).reshape(shape)
    if np.dtype(dtype).kind == "b":
        numbers = numbers % 2 == 0
    elif np.dtype(dtype).kind == "c":
        numbers = numbers * (1 + 1j)
    return (xp.asarray if xp else asarray)(numbers.astype(dtype), order=order)


def shaped_reverse_arange(shape: Any, xp: Any = None, dtype: Any = np.float32) -> Any:
    numbers = np.flip(shaped_arange(shape, np, dtype)).copy()
    return (xp.asarray if xp else asarray)(numbers)


def shaped_random(
    shape: Any,
    xp: Any = None,
    dtype: Any = np.float32,
    scale: float = 10,
    seed: int = 0,
    order: Any = "C",
) -> Any:
    generator = np.random.RandomState(seed)
    if np.dtype(dtype).kind == "b":
        numbers: Any = generator.randint(2, size=shape)
    elif np.dtype(dtype).kind == "c":
        numbers = scale * (generator.rand(*shape) + 1j * generator.rand(*shape))
    else:
        numbers = scale * generator.rand(*shape)
    return (xp.asarray if xp else asarray)(np.asarray(numbers).astype(dtype), order=order)


def product(values: dict[str, Iterable[Any]]) -> list[Combination]:
    names = sorted(values)
    rows = itertools.product(*(values[name] for name in names))
    return [dict(zip(names, row, strict=True)) for row in rows]


def product_dict(*lists: Iterable[Combination]) -> list[Combination]:
    rows = itertools.product(*lists)
    return [dict(item for case in row for item in case.items()) for row in rows]


def parameterize(*cases: Combination, _ids: bool = True) -> Decorator:
    """Put a subclass for each case in the class's module, with the case as its attributes."""

    def decorator(base: type) -> None:
        for number, case in enumerate(cases):
            name = f"{base.__name__}_param_{number}"
            members = {
                key: staticmethod(value) if inspect.isfunction(value) else value
                for key, value in case.items()
            }
            subclass = type(name, (base,), {**members, "__module__": base.__module__})
            setattr(sys.modules[base.__module__], name, subclass)

    return decorator


def installed(*requirements: str) -> bool:
    from packaging.requirements import Requirement  # or every `import cupy` would pay for it

    for wanted in map(Requirement, requirements):
        try:
            is_cupy = wanted.name == "cupy"
            found = import_module("cupy").__version__ if is_cupy else metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            return False
        if not wanted.specifier.contains(found, prereleases=True):
            return False
    return True


def with_requires(*requirements: str) -> Decorator:
    reason = f"requires: {','.join(requirements)}"
    return import_module("pytest").mark.skipif(not installed(*requirements), reason=reason)


def _supplying(test: Test, names: Iterable[str], wrapper: Test) -> Test:
    """`wrapper` in the place of `test`. pytest must not take `names` for those of fixtures."""
    signature = inspect.signature(partial(test, **dict.fromkeys(names)))
    vars(wraps(test)(wrapper))["__signature__"] = signature
    return wrapper


def _skips() -> tuple[type[BaseException], ...]:
    pytest = sys.modules.get("pytest")
    return (unittest.SkipTest, pytest.skip.Exception) if pytest else (unittest.SkipTest,)


def _for_each(values: dict[str, Iterable[Any]]) -> Decorator:
    """Run a test with each combination of these arguments. A skip passes over only that one."""
    cases = product(values)

    def decorator(test: Test) -> Test:
        def repeat(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            for case in cases:
                try:
                    test(*args, **(kwargs | case))
                except _skips() as skip:
                    print(f"skipped with {case}: {skip}")
                except Exception as error:
                    error.add_note(f"with {case}")
                    raise

        return _supplying(test, values, repeat)

    return decorator


def for_orders(orders: Iterable[Any], name: str = "order") -> Decorator:
    return _for_each({name: orders})


def for_dtypes(dtypes: Iterable[Any], name: str = "dtype") -> Decorator:
    return for_dtypes_combination(dtypes, [name])


def for_dtypes_combination(
    types: Iterable[Any], names: Sequence[str] = ("dtype",), full: bool | None = None
) -> Decorator:
    """Every combination, where CuPy draws a few at random unless `full` is set."""
    return _for_each(dict.fromkeys(names, [np.dtype(each).type for each in types]))


def _without(
    letters: str, no_float16: bool = False, no_bool: bool = False, no_complex: bool = False
) -> list[str]:
    left_out = "e" * no_float16 + BOOL * no_bool + COMPLEX * no_complex
    return [letter for letter in letters if letter not in left_out]


def _for_family(letters: str, name: str = "dtype", *flags: bool, **named: bool) -> Decorator:
    return for_dtypes(_without(letters, *flags, **named), name)


def for_int_dtypes(name: str = "dtype", no_bool: bool = False) -> Decorator:
    return _for_family(_FAMILIES["int"], name, no_bool=no_bool)


def _for_family_combination(
    letters: str, names: Sequence[str] = ("dtype",), *, full: bool | None = None, **flags: bool
) -> Decorator:
    return for_dtypes_combination(_without(letters, **flags), names)


def _comparing(
    check: Callable[[Any, Any], None],
    name: str = "xp",
    type_check: bool = True,
    accept_error: Any = False,
    sp_name: str | None = None,
    scipy_name: str | None = None,
) -> Decorator:
    """Run a test with CuPy and then with NumPy, and `check` each pair of results."""
    accepted = Exception if accept_error is True else accept_error or ()

    def decorator(test: Test) -> Test:
        def attempt(library: str, scipy: str, args: Any, kwargs: Combination) -> Any:
            modules = {name: import_module(library)}
            if scipy_name:
                modules[scipy_name] = import_module(scipy)
            try:
                return test(*args, **(kwargs | modules))
            except _skips():
                raise
            except accepted as error:
                return error

        def compare(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            if sp_name:
                refuse("cupyx.scipy.sparse")
            ours = attempt("cupy", "cupyx.scipy", args, kwargs)
            theirs = attempt("numpy", "scipy", args, kwargs)
            errors = [result for result in (ours, theirs) if isinstance(result, Exception)]
            if errors and not (isinstance(ours, type(theirs)) or isinstance(theirs, type(ours))):
                raise AssertionError(f"CuPy gave {ours!r}, and NumPy {theirs!r}") from errors[0]
            if not errors:
                _compare_results(ours, theirs, check, type_check)

        return _supplying(test, filter(None, (name, sp_name, scipy_name)), compare)

    return decorator


def _compare_results(ours: Any, theirs: Any, check: Any, type_check: bool) -> None:
    __tracebackhide__ = True
    if ours is None or theirs is None:
        raise AssertionError("the test returned nothing to compare.")
    sides = [side if isinstance(side, tuple | list) else [side] for side in (ours, theirs)]
    for x, y in zip(*sides, strict=True):
        if isinstance(x, np.ndarray):
            raise AssertionError("with CuPy, the test returned a NumPy array.")
        x, y = asnumpy(x), np.asarray(y)
        if x.shape != y.shape or (type_check and x.dtype != y.dtype):
            raise AssertionError(f"CuPy gave {x.dtype}{x.shape}, and NumPy {y.dtype}{y.shape}")
        check(x, y)


def numpy_cupy_allclose(
    rtol: Any = 1e-7,
    atol: Any = 0,
    err_msg: str = "",
    verbose: bool = True,
    *args: Any,
    contiguous_check: bool = True,
    **kwargs: Any,
) -> Decorator:
    def check(x: Any, y: Any) -> None:
        relative, absolute = _tolerance(rtol, x.dtype), _tolerance(atol, x.dtype)
        np.testing.assert_allclose(x, y, relative, absolute, err_msg=err_msg, verbose=verbose)

    return _comparing(check, *args, **kwargs)


def _tolerance(given: Any, dtype: np.dtype) -> Any:
    if not isinstance(given, dict):
        return given
    return given[dtype.type if dtype.type in given else "default"]


def _comparing_by(assertion: Any, **defaults: Any) -> Callable[..., Decorator]:
    """The decorator's first parameters are the assertion's own, which `defaults` has in order."""

    def decorator(*args: Any, strides_check: bool = False, **kwargs: Any) -> Decorator:
        own = {key: kwargs.pop(key, value) for key, value in defaults.items()}
        own.update(zip(defaults, args, strict=False))
        return _comparing(partial(assertion, **own), *args[len(defaults) :], **kwargs)

    return decorator


def _assert_lists_equal(xlist: Any, ylist: Any, *args: Any, **kwargs: Any) -> None:
    for x, y in zip(xlist, ylist, strict=True):
        np.testing.assert_array_equal(asnumpy(x), asnumpy(y), *args, **kwargs)


_FAMILIES = {
    "all": FLOATS + SIGNED + UNSIGNED + BOOL + COMPLEX,
    "int": SIGNED + UNSIGNED + BOOL,
    "float": FLOATS,
    "signed": SIGNED,
    "unsigned": UNSIGNED,
    "complex": COMPLEX,
}
_MESSAGE = {"err_msg": "", "verbose": True}
_ASSERTIONS: dict[str, Combination] = {
    "array_equal": _MESSAGE,
    "array_less": _MESSAGE,
    "array_almost_equal": {"decimal": 6, **_MESSAGE},
    "array_almost_equal_nulp": {"nulp": 1},
    "array_max_ulp": {"maxulp": 1, "dtype": None},
}
TESTING: dict[str, Any] = {
    "assert_allclose": on_host(np.testing.assert_allclose),
    "assert_array_list_equal": _assert_lists_equal,
    "assert_warns": lambda category: import_module("pytest").warns(category),
    "shaped_arange": shaped_arange,
    "shaped_reverse_arange": shaped_reverse_arange,
    "shaped_random": shaped_random,
    "product": product,
    "product_dict": product_dict,
    "parameterize": parameterize,
    "installed": installed,
    "with_requires": with_requires,
    "slow": lambda test: import_module("pytest").mark.slow(test),
    "multi_gpu": lambda gpu_num: import_module("pytest").mark.skip("the emulator has one device"),
    "for_orders": for_orders,
    "for_CF_orders": partial(for_orders, [None, *"CFcf"]),
    "for_dtypes": for_dtypes,
    "for_dtypes_combination": for_dtypes_combination,
    "numpy_cupy_allclose": numpy_cupy_allclose,
    "numpy_cupy_equal": lambda name="xp", **names: _comparing(
        np.testing.assert_equal, name, type_check=False, **names
    ),
}
for _name, _defaults in _ASSERTIONS.items():
    _assertion = getattr(np.testing, f"assert_{_name}")
    TESTING[f"assert_{_name}"] = on_host(_assertion)
    TESTING[f"numpy_cupy_{_name}"] = _comparing_by(_assertion, **_defaults)
for _name, _letters in _FAMILIES.items():
    TESTING[f"for_{_name}_dtypes"] = partial(_for_family, _letters)
    TESTING[f"for_{_name}_dtypes_combination"] = partial(_for_family_combination, _letters)
TESTING["for_int_dtypes"] = for_int_dtypes  # whose second parameter is not `no_float16`
