import logging
import re
import threading
import weakref
from abc import ABC
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, SimpleNamespace
from typing import Generic, TypeVar

import numpy as np
import pytest

import gpulib
from gpulib import nn


class Plain:
    def __init__(self, chain):
        self.chain = chain

    def __call__(self, x):
        return self.chain(x)


class Slotted:
    __slots__ = ("__private", "unset")

    def __init__(self, held):
        self.__private = held


@dataclass(frozen=True, slots=True)
class Frozen:
    held: object


@dataclass
class Record:
    held: object


class Delegating:
    def __new__(cls, held):
        return super().__new__(cls)

    def __init__(self, held):
        self.held = held

    def __getattr__(self, name):
        return getattr(self.held, name)


@dataclass
class Typed(ABC, Generic[TypeVar("T")]):
    held: list


class Tagged(list):
    def __init__(self, held):
        super().__init__([1])
        self.held = held


class ReadOnly(dict):
    __setitem__ = __setattr__ = None


Pair = namedtuple("Pair", "name held")

HOLDERS = {
    "chain": Plain,
    "_Slotted__private": Slotted,
    "held[0]": lambda a: Frozen((a,)),
    "held.held": lambda a: Record(Delegating(a)),
    "held": lambda a: Pair("x", a),
    "[1].held": lambda a: deque([0, Tagged(a)]),
    "['a'][2]": lambda a: OrderedDict(a=defaultdict(list, {2: a})),
    "w['b']": lambda a: SimpleNamespace(w={"b": a}),
    "__self__.chain": lambda a: Plain(a).__call__,
    "bias": lambda a: type("Layer", (type("Base", (), {"bias": a}),), {})(),
    "['w']": lambda a: ReadOnly(name="x", w=a),
    "held[1]": lambda a: Typed([0, a]),
    "keywords['end']": lambda a: partial(print, end=a),
}


@pytest.mark.parametrize("path", HOLDERS)
def test_move_goes_through_any_class(path):
    host = np.arange(3, dtype="float32")
    original = model = HOLDERS[path](host)
    for memory in ("device", "unified", "host"):
        model = nn.move(model, memory=memory)
        ((found, array),) = nn.arrays(model).items()
        assert (found, type(model), array.tolist()) == (path, type(original), [0, 1, 2])
        assert getattr(array, "memory", "host") == memory
    assert nn.arrays(original)[path] is host


def test_sharing_and_cycles_are_kept():
    model = Plain(np.ones(2))
    model.tied, model.me, model.loop = model.chain, model, ([], model.chain)
    model.loop[0].append(model.loop)
    moved = nn.move(model)
    assert isinstance(moved.chain, gpulib.Array) and moved.chain is moved.tied is moved.loop[1]
    assert moved.me is moved and moved.loop[0][0] is moved.loop


def test_what_holds_no_array_is_kept_as_it_is():
    others = [threading.Lock(), logging.getLogger("x"), np.random.default_rng(0), np, {1}, len]
    others[1].last_seen = np.ones(1)  # a logger leads to most of a process
    moved = nn.move({"weight": np.ones(2), "others": others})
    assert moved["others"] is others


def closure(array):
    return lambda x: x + array


@pytest.mark.parametrize(
    ("hide", "path"),
    [
        (closure, "chain.<closure variable array>"),
        (lambda a: lambda x, bias=a: x, "chain.<defaults>"),
        (lambda a: {Plain(a)}, "chain.<inside a set>.chain"),
        (lambda a: {Plain(a): 1}, "chain.<key>.chain"),
        (lambda a: MappingProxyType({"w": a}), "chain.<inside a mappingproxy>['w']"),
        (lambda a: (each for each in [a]), "chain.<inside a generator>"),
        (lambda a: a.dot, "chain.<inside a builtin_function_or_method>"),
        (lambda a: {"w": a}.values(), "chain.<inside a dict_values>['w']"),
        (lambda a: [a, weakref.ref(a)], "chain[1].<weak reference>"),
        (lambda a: type("S", (), {"__slots__": (), "w": a})(), "chain.<class attribute w>"),
        (lambda a: [a, weakref.proxy(a)], "chain[1].<weak reference>"),
        (lambda a: a.astype(complex), "`chain`: gpulib arrays cannot hold complex128"),
        (lambda a: np.array([a, None], object), "`chain`: gpulib arrays cannot hold object"),
    ],
)
def test_an_array_that_cannot_move_is_named(hide, path):
    with pytest.raises(TypeError, match=re.escape(path)):
        nn.move(Plain(hide(np.ones(2))))


def test_an_array_held_both_openly_and_in_a_closure_is_named():
    array = np.ones(2)
    with pytest.raises(TypeError, match="closure variable array"):
        nn.move([array, closure(array)])


@pytest.mark.parametrize("path", ["layers[0].bias", "layers[0].weight", "layers[1].running_mean"])
def test_calling_a_model_names_its_host_array(path):
    chain, x = nn.Chain(nn.Dense(2, 3), nn.BatchNorm(3)), gpulib.ones((4, 2), "float32")
    layer, name = chain[int(path[7])], path.partition(".")[2]
    setattr(layer, name, getattr(layer, name).get())
    for call, words in [
        (chain, f"`{path}` of this Chain"),
        (Plain(chain), f"`chain.{path}` of this Plain"),
        (Plain(nn.Chain(Plain(chain))), f"`chain.layers[0].chain.{path}` of this Plain"),
        (lambda x: gpulib.value_and_grad(gpulib.sum)(Plain(chain)), f"`chain.{path}`"),
    ]:
        with pytest.raises(TypeError, match=re.escape(words) + ".* host array.*nn.move"):
            call(x)
    assert nn.move(Plain(chain))(x).shape == (4, 3)


def test_a_host_array_in_the_users_own_arithmetic_is_named():
    class Scale(Record):
        def __call__(self, x):
            return x * self.held["gain"]

    with pytest.raises(TypeError, match=re.escape("`chain.held['gain']` of this Plain")):
        Plain(Scale({"gain": np.ones(2)}))(gpulib.ones(2))


@pytest.mark.gpu
def test_cupy_arrays_move_too():
    import cupy

    assert nn.move(Plain(cupy.ones(2)), "unified").chain.memory == "unified"


@pytest.mark.gpu
def test_a_tensor_that_pytorch_will_not_give_up_is_named():
    torch = pytest.importorskip("torch")
    assert nn.move(Plain(torch.ones(2))).chain.memory == "device"
    with pytest.raises(TypeError, match=re.escape("cannot move `chain._parameters['weight']`")):
        nn.move(Plain(torch.nn.Linear(2, 2)))
