"""What a case gave, as plain data, and whether two such outcomes are the same.

An array is its side (host or device), dtype, shape, strides and values. An error is its class.
Floats agree within a few roundings of their type. To hold them to the bit, return them as integers.
"""

import math

import numpy as np

MAX_VALUES = 48  # of a larger array, this many are kept, evenly spaced
TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-5, "complex64": 2e-5}
TOLERANCE = 1e-9  # for doubles, and for Python's floats


def describe(value):
    library = type(value).__module__.partition(".")[0]
    if "Tensor" in [kind.__name__ for kind in type(value).__mro__]:
        return _tensor(value)
    if library.startswith("numba") and hasattr(value, "copy_to_host"):
        return _array("device", value.copy_to_host(), value.strides)
    if library == "cupy" and hasattr(value, "strides"):
        return _array("device", value.get(), value.strides)
    if isinstance(value, np.ndarray):
        return _array("host", value, value.strides)
    if isinstance(value, np.generic):
        return _array("host scalar", np.asarray(value), ())
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {"items": [[str(key), describe(item)] for key, item in value.items()]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, bytes | np.dtype) or type(value).__name__ in ("dtype", "device"):
        return {"text": str(value)}
    if isinstance(value, type):
        return {"class": value.__name__}
    return {"instance": type(value).__name__}


def _array(side, host, strides, dtype=None):
    flat = host.ravel()
    if flat.size > MAX_VALUES:
        flat = flat[np.linspace(0, flat.size - 1, MAX_VALUES).astype(int)]
    if flat.dtype.kind == "c":
        flat = np.stack([flat.real, flat.imag], axis=1).ravel()
    if flat.dtype.kind == "f" or flat.dtype.name == "bfloat16":
        values = [float(f"{number:.12g}") for number in flat.astype(float)]
    else:
        values = flat.tolist() if flat.dtype.kind in "biu" else list(map(str, flat))
    # No element is reached by the stride of an axis of length 1, or of an empty array.
    steps = [
        step if n > 1 and host.size else 0 for n, step in zip(host.shape, strides, strict=True)
    ]
    dtype = dtype or str(host.dtype)
    return {"on": side, "dtype": dtype, "shape": [*host.shape], "strides": steps, "values": values}


def _tensor(tensor):
    dtype = str(tensor.dtype).removeprefix("torch.")
    host = tensor.detach().cpu().resolve_conj().resolve_neg()
    if host.is_complex():
        host = host.cdouble()
    elif host.is_floating_point():
        host = host.double()
    return _array("device" if tensor.is_cuda else "host", host.numpy(), tensor.stride(), dtype)


def describe_error(error):
    """Only the class counts. The message is there for the reader."""
    bases = [kind.__name__ for kind in type(error).__mro__[1:-2]]
    message = str(error).strip().partition("\n")[0][:160]
    return {"raises": type(error).__name__, "bases": bases, "message": message}


def difference(recorded, here):
    """How the emulator's outcome differs from the GPU's, or None."""
    if _same(recorded, here, TOLERANCE):
        return None
    return f"GPU:  {recorded}\n    here: {here}"


def _same(recorded, here, tolerance, scale=0.0):
    if type(recorded) is not type(here):
        return False
    if isinstance(recorded, dict) and "raises" in recorded:  # a subclass is caught alike
        return recorded["raises"] in [here.get("raises"), *here.get("bases", ())]
    if isinstance(recorded, dict):
        tolerance = TOLERANCES.get(recorded.get("dtype"), TOLERANCE)
        # An element that cancelled to near zero has the error of the array's larger ones.
        sizes = [abs(v) for v in recorded.get("values", ()) if isinstance(v, float)]
        scale = max(filter(math.isfinite, sizes), default=0.0) / 8
        keys = recorded.keys() | here.keys()
        return all(_same(recorded.get(key), here.get(key), tolerance, scale) for key in keys)
    if isinstance(recorded, list):
        pairs = zip(recorded, here, strict=False)
        return len(recorded) == len(here) and all(_same(*pair, tolerance, scale) for pair in pairs)
    if isinstance(recorded, float):
        if math.isnan(recorded):
            return math.isnan(here)
        return math.isclose(recorded, here, rel_tol=tolerance, abs_tol=tolerance * scale)
    return recorded == here
