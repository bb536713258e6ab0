"""Write `gpulib/adapters/cupy/surface.json`: the names, signatures and classes of the real CuPy.

    python tests/conformance/cupy_surface.py [FILE]

It needs CuPy, and no GPU. A module whose CUDA library is absent is listed without its names.
Which operands a function accepts is read from the recording of `cases/cupy/functions.py`.
`surface.py`, beside the file that this writes, describes the format.
"""

import ast
import inspect
import json
import re
import sys
import warnings
from importlib import import_module
from pathlib import Path

import cupy
import ml_dtypes  # noqa: F401  (with it, CuPy's ufuncs list their bfloat16 loops)
import numpy as np
from conformance import HERE, read_lines

TARGET = HERE.parents[1] / "gpulib" / "adapters" / "cupy" / "surface.json"
SITE = Path(cupy.__file__).parents[1]
# Of the rest, such as cuBLAS's bindings or a sparse matrix, the names are enough.
DETAILED = re.compile(r"cupy(\.(cuda|fft|linalg|random|lib|exceptions|_core|_util)\b.*)?|cupyx.*")


def module_names():
    """Each module, and whether it is written in Python. Public ones and parents come first."""
    found = {}
    for package in ("cupy", "cupyx", "cupy_backends"):
        for path in (SITE / package).rglob("*"):
            if path.suffix in (".py", ".so") and "include" not in path.parts:
                parts = [*path.relative_to(SITE).parent.parts, path.name.partition(".")[0]]
                found[".".join(parts).removesuffix(".__init__")] = path.suffix == ".py"
    order = sorted(found, key=lambda n: ("._" in n, n.split(".")[0] != "cupy", n.count("."), n))
    return {name: found[name] for name in order if not name.endswith("__main__")}


def names_of(module):
    names = [name for name in vars(module) if not name.startswith("__")]
    if lazy := vars(module).get("__getattr__"):  # it gives the names that it spells out
        names += [text for text in lazy.__code__.co_consts if str(text).isidentifier() and text]
    return [name for name in dict.fromkeys(names) if name != "annotations"]


def signature_of(function):
    """The parameters as a lambda takes them. A default that is no literal becomes `...`."""
    try:
        signature = inspect.signature(function)
        parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        text = str(inspect.Signature(parameters))[1:-1]
        text = re.sub(r"=<[^=]*>", "=...", text)
    except (TypeError, ValueError):  # Cython writes it on the first line of the docstring
        found = re.match(r"[\w.]+\((.*)\)( -> .*)?$", (function.__doc__ or "").partition("\n")[0])
        if found is None:
            return None
        text = re.sub(r"(^|, )(?:[\w.]+ )+(?=\w+(?:=|,|$))", r"\1", found[1])  # C types
    try:
        arguments = ast.parse(f"def f({text}): pass").body[0].args
    except SyntaxError:
        return None
    for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
        each.annotation = None
    for defaults in (arguments.defaults, arguments.kw_defaults):
        for position, node in enumerate(defaults):
            if node and any(isinstance(part, ast.Name) for part in ast.walk(node)):
                defaults[position] = ast.Constant(...)
    return ast.unparse(arguments)


def loops_of(ops):
    """A loop that CuPy lists only to raise an error ends in "!"."""

    def letters(dtypes):
        return "".join(dtype.char for dtype in dtypes)

    return [
        f"{letters(op.in_types)}->{letters(op.out_types)}{'!' if op.error_func else ''}"
        for op in ops.ops
    ]


def describe_ufunc(ufunc):
    return {
        "ufunc": ufunc.name,
        "loops": loops_of(ufunc._ops),
        "loops_by_dtype": ufunc._out_ops and loops_of(ufunc._out_ops),
        "casting": ufunc._default_casting,
        "compares": ufunc._ops.promote_types is not None,
        "at": ufunc._scatter_op,
    }


def describe_class(kind):
    """A member is a method's signature, "" for a method with none, or None for an attribute."""
    members = {}
    for name in dir(kind):
        if not name.startswith("__") and (kind is cupy.ndarray or not name.startswith("_")):
            member = getattr(kind, name)
            members[name] = (signature_of(member) or "") if callable(member) else None
    return {"members": members}


def describe(value, is_detailed):
    if value is None or type(value) in (bool, int, float):
        return {"value": value}
    if isinstance(value, int):  # an enum of CUDA's
        return {"value": int(value)}
    if isinstance(value, type) and issubclass(value, BaseException):
        base = next(kind for kind in value.__mro__ if kind.__module__ == "builtins")
        return {"exception": base.__name__}
    if not is_detailed:
        return None
    if isinstance(value, cupy.ufunc):
        return describe_ufunc(value)
    if isinstance(value, type):
        return None if value.__module__.startswith("cupyx") else describe_class(value)
    if not callable(value):
        return None
    entry = {"signature": signature_of(value)}
    if inspect.isfunction(value) and "<" not in value.__qualname__:
        entry["home"] = f"{value.__module__}:{value.__name__}"
    return entry


def shared_with_numpy():
    """The classes and objects that CuPy takes from NumPy, by their id."""
    found = {}
    for module in (np.lib.npyio, np.rec, np.linalg, np.exceptions, np):
        for name in (name for name in dir(module) if not name.startswith("_")):
            value = vars(module).get(name)
            if not isinstance(value, int | float | None) and not inspect.ismodule(value):
                found[id(value)] = f"{module.__name__}:{name}"
    return found


def read_modules():
    modules, known, kept = {}, shared_with_numpy(), []
    written_in_python = module_names()
    for module_name, is_python in written_in_python.items():
        modules[module_name] = None
        if is_python and "._" in module_name and module_name != "cupy._core":
            continue
        try:
            module = import_module(module_name)
        except (ImportError, RuntimeError, OSError):
            continue
        values = {}
        for name in names_of(module):
            try:
                values[name] = getattr(module, name)
            except AttributeError:
                continue
            except ImportError:
                values[name] = object()
        kept.append(values)  # an id is unique only while its object lives
        entries = modules[module_name] = {}
        # An object is described under its own name, and its other names point to that.
        for name in sorted(values, key=lambda n: (_own_name(values[n]) != n, n)):
            value = values[name]
            if inspect.ismodule(value):
                if value.__name__ in written_in_python:
                    entries[name] = {"module": value.__name__}
            elif id(value) in known:
                entries[name] = {"is": known[id(value)]}
            else:
                entries[name] = describe(value, bool(DETAILED.fullmatch(module_name)))
                if callable(value):
                    known[id(value)] = f"{module_name}:{name}"
    return modules


def _own_name(value):
    return str(getattr(value, "__name__", "")).removeprefix("cupy_")


def add_operands(modules):
    """For each parameter that was tried, what a host array, a list and a number lead to."""
    recorded = read_lines(HERE / "recordings" / "cupy.jsonl")
    for case, (_, outcome) in recorded.items():
        found = re.fullmatch(r"(functions: ([\w.]+)\(.*\)) (\w)=(\w+)", case)
        if not found or "raises" in str(recorded[found[1]][1]):
            continue
        module, _, name = f"cupy.{found[2]}".rpartition(".")
        entry = modules[module][name]
        while entry and "is" in entry and entry["is"].startswith("cupy"):
            module, name = entry["is"].split(":")
            entry = modules[module][name]
        operand, kind = found[3], found[4]
        result = outcome["raises"] if isinstance(outcome, dict) else outcome
        # Any other error for a number is about its shape, and so says nothing of other calls.
        if kind == "number" and result not in ("TypeError", "AttributeError", "host"):
            continue
        if entry.get("signature") and result not in ("device", "other"):
            call = ast.parse(found[1].removeprefix("functions: ")).body[0].value
            if parameter := _parameter_of(operand, call, entry["signature"]):
                entry.setdefault("operands", {}).setdefault(parameter, {})[kind] = result


def _parameter_of(operand, call, signature):
    """The parameter that gets `operand`, with a `*` if that is one of several arrays in it."""
    keywords = {each.arg: each.value for each in call.keywords}
    bound = inspect.signature(eval(f"lambda {signature}: None")).bind(*call.args, **keywords)
    for parameter, node in bound.arguments.items():
        items = node if isinstance(node, tuple) else getattr(node, "elts", ())
        if getattr(node, "id", None) == operand:
            return parameter
        if any(getattr(item, "id", None) == operand for item in items):
            return f"*{parameter}"
    return None


def main():
    warnings.simplefilter("ignore")
    modules = read_modules()
    add_operands(modules)
    modules["cupy"]["__version__"] = {"value": cupy.__version__}
    lines = [
        f"{json.dumps(name)}:{json.dumps(entries, separators=(',', ':'), sort_keys=True)}"
        for name, entries in sorted(modules.items(), key=lambda item: (not item[1], item[0]))
    ]
    named = [line for line in lines if not line.endswith(":null")]
    text = ",\n".join([*named, ",".join(line for line in lines if line not in named)])
    Path(sys.argv[1] if sys.argv[1:] else TARGET).write_text(f"{{{text}}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
