"""The arrays that any Python object holds: finding them, and rebuilding it around others."""

import copy
import gc
import io
import logging
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any, Generic

import numpy as np

from gpulib.runtime.kernel import Kernel

# How an object holds a part, as a format for its path. A hidden part cannot be replaced.
ITEM, ATTRIBUTE, SHARED, HIDDEN = "[{!r}]", ".{}", ".{!s}", ".<{}>"
Part = tuple[str, Any, Any]  # how it is held, its key, and the part itself

PLAIN = object, types.SimpleNamespace  # these hold nothing but their attributes
IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE

# What these refer to is no part of a model.
ATOMS = (
    *(type(None), int, float, complex, str, bytes, np.generic, np.dtype, type),
    *(types.ModuleType, types.FrameType, types.CodeType, Kernel),
    *(np.random.Generator, np.random.RandomState, logging.Logger, logging.Handler, io.IOBase),
)


def _find_role(cls: type) -> str:
    if issubclass(cls, ATOMS):
        return "atom"
    arrays = ("__dlpack__", "__cuda_array_interface__")
    return "array" if any(hasattr(cls, name) for name in arrays) else "holder"


_role: Callable[[type], str] = lru_cache(maxsize=1024)(_find_role)


@lru_cache(maxsize=1024)
def _slots(cls: type) -> dict[str, Any]:
    return {
        name: slot
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    }


@lru_cache(maxsize=1024)
def _native_base(cls: type) -> Any:
    return next(filter(_is_native, cls.__mro__))


def _is_native(cls: type) -> bool:
    """Whether `cls` is written in C, and so has room for more than attributes."""
    builds_itself = isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
    return builds_itself or (bool(cls.__flags__ & IMMUTABLE_TYPE) and cls is not Generic)


def _attributes(holder: Any) -> dict[str, Any] | None:
    try:
        return object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return None


def _parts(holder: Any) -> list[Part]:
    cls: Any = type(holder)
    if cls is types.FunctionType:  # gpulib's hold no arrays, and globals belong to the module
        if (holder.__module__ or "").startswith("gpulib."):
            return []
        cells = zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True)
        return [
            *((HIDDEN, f"closure variable {name}", cell) for name, cell in cells),
            (HIDDEN, "defaults", (holder.__defaults__, holder.__kwdefaults__)),
            *((HIDDEN, f"attribute {name}", part) for name, part in vars(holder).items()),
        ]
    if cls is types.MethodType:
        return [(ATTRIBUTE, "__self__", holder.__self__), (HIDDEN, "function", holder.__func__)]
    if cls in weakref.ProxyTypes:
        try:
            return [(HIDDEN, "weak reference", holder.__repr__.__self__)]
        except ReferenceError:
            return []
    attributes = _attributes(holder) or {}
    parts: list[Part] = [(ATTRIBUTE, name, part) for name, part in attributes.items()]
    for name, slot in _slots(cls).items():
        try:
            parts.append((ATTRIBUTE, name, slot.__get__(holder)))
        except AttributeError:
            continue  # a slot that was never set
    if _native_base(cls) in PLAIN:
        return parts
    if isinstance(holder, dict):
        parts += [(ITEM, key, part) for key, part in holder.items()]
        return parts + [(HIDDEN, "key", key) for key in holder]
    if isinstance(holder, tuple) and hasattr(cls, "_fields"):
        return parts + [(ATTRIBUTE, *field) for field in zip(cls._fields, holder, strict=True)]
    if isinstance(holder, list | tuple | deque):
        return parts + [(ITEM, index, part) for index, part in enumerate(holder)]
    if cls is partial:
        return parts + [(ATTRIBUTE, n, getattr(holder, n)) for n in ("func", "args", "keywords")]
    if isinstance(holder, weakref.ref):
        return parts + [(HIDDEN, "weak reference", holder())]
    known = {id(attributes), *(id(part) for _, _, part in parts)}
    inside = (part for part in gc.get_referents(holder) if id(part) not in known)
    return parts + [(HIDDEN, f"inside a {cls.__name__}", part) for part in inside]


def _class_parts(holder: Any) -> list[Part]:
    """What the instance reads from its class. A copy can shadow that, if it has a `__dict__`."""
    cls, own = type(holder), _attributes(holder)
    shared = {name: part for base in cls.__mro__[::-1] for name, part in vars(base).items()}
    return [
        (HIDDEN, f"class attribute {name}", part) if own is None else (SHARED, name, part)
        for name, part in shared.items()
        if not (name.startswith("__") or hasattr(type(part), "__get__") or name in (own or ()))
    ]


class Tree:
    """Everything that `root` holds, through containers, attributes and slots.

    `arrays` maps a path, such as `layers[0].bias`, to each array of any library, once each.
    `hidden` does so for those that are held where they cannot be replaced, as in a closure.
    `holders` lists the objects on the way. With `classes`, class attributes count too.
    """

    def __init__(self, root: Any, classes: bool = False) -> None:
        self.root, self._classes = root, classes
        self._parts: dict[int, list[Part]] = {}
        self.holders: list[Any] = []
        self._held_by: dict[int, list[int]] = {}
        self._concealed: list[tuple[str, Any]] = []
        self.arrays = self._search([("", root)], self._concealed, self._parts)

    @cached_property
    def hidden(self) -> dict[str, Any]:
        return self._search(self._concealed, None, {})

    def _search(
        self,
        queue: list[tuple[str, Any]],
        concealed: list[tuple[str, Any]] | None,
        seen: dict[int, list[Part]],
    ) -> dict[str, Any]:
        """Go breadth first. Hidden parts are set aside in `concealed`, or else followed."""
        arrays = {}
        for path, node in queue:
            role = _role(type(node))
            if role == "atom" or id(node) in seen:
                continue
            if role == "array":
                seen[id(node)] = []
                name = path.removeprefix(".")
                while name in arrays:  # keys may print alike
                    name += "'"
                arrays[name] = node
                continue
            seen[id(node)] = parts = _parts(node)
            if self._classes:
                parts += _class_parts(node)
            if concealed is not None:
                self.holders.append(node)
            for how, key, part in parts:
                if _role(type(part)) == "atom":
                    continue
                step = "" if type(node) is types.CellType else how.format(key)
                if concealed is not None and how is HIDDEN:
                    concealed.append((path + step, part))
                    continue
                queue.append((path + step, part))
                if concealed is not None:
                    self._held_by.setdefault(id(part), []).append(id(node))
        return arrays

    def replace(self, replacements: dict[int, Any]) -> Any:
        """A copy of the root with other values for the arrays whose ids are given.

        Only what leads to one of them is copied. Sharing and cycles are kept, and no
        `__init__` runs.
        """
        stale, queue = set(), list(replacements)
        for node in queue:
            if node not in stale:
                stale.add(node)
                queue += self._held_by.get(node, ())
        made = dict(replacements)

        def rebuild(node: Any) -> Any:
            if id(node) not in stale:
                return node
            if id(node) not in made:
                _copy(node, self._parts[id(node)], rebuild, made)
            return made[id(node)]

        return rebuild(self.root)


def _copy(
    holder: Any, parts: list[Part], rebuild: Callable[[Any], Any], made: dict[int, Any]
) -> None:
    """Put a copy of `holder` in `made` before its parts are rebuilt, where its type allows."""
    cls: Any = type(holder)
    base = _native_base(cls)  # its methods go round those of the user's class, which may forbid
    if base in (*PLAIN, dict, OrderedDict, list):
        new = base.__new__(cls)
        if base is list:
            list.extend(new, holder)
    elif isinstance(holder, tuple):
        new = tuple.__new__(cls, [rebuild(item) for item in holder])
    elif cls is types.MethodType:
        new = cls(holder.__func__, rebuild(holder.__self__))
    elif cls is partial:
        new = partial(rebuild(holder.func), *rebuild(holder.args), **rebuild(holder.keywords))
    else:
        new = copy.copy(holder)
    if _attributes(holder) is holder:  # a dict whose items are its attributes
        object.__setattr__(new, "__dict__", new)
    if made.setdefault(id(holder), new) is not new:
        return  # a cycle came back through it, and made the copy
    slots = _slots(cls)
    attributes = _attributes(holder) or {}
    for how, key, part in parts:
        if how is ITEM and not isinstance(holder, tuple):
            base.__setitem__(new, key, rebuild(part))
        elif how is ATTRIBUTE and key in slots:
            slots[key].__set__(new, rebuild(part))
        elif how is ATTRIBUTE and key in attributes:
            vars(new)[key] = rebuild(part)
        elif how is SHARED and (value := rebuild(part)) is not part:
            vars(new)[key] = value
