"""Loads and stores at any address, and records that both Python and machine code can use."""

import ctypes
from typing import Any, Self, TypeVar

import numpy as np

from gpulib.emulator.native.ir import FUNCTIONS, emit, statement, traced, type_name, writing
from gpulib.emulator.values import BOOL, I64, U8, address_of


def _pointer(address: Any, kind: str) -> str:
    return f"{kind}* {emit(f'inttoptr {traced(address, I64)} to {kind}*', I64).name}"


def load(address: Any, dtype: np.dtype = I64, lanes: int = 0) -> Any:
    if dtype is BOOL:
        return load(address, U8, lanes) != 0
    kind = type_name(dtype, lanes)
    return emit(f"load {kind}, {_pointer(address, kind)}, align 1", dtype, lanes)


def store(address: Any, value: Any) -> None:
    value = traced(value)
    if value.dtype is BOOL:
        value = value.astype(U8)
    statement(f"store {value}, {_pointer(address, value.type)}, align 1")


def load_where(flags: Any, address: Any, others: Any) -> Any:
    """Integers for the flagged lanes, and `others` in the rest, whose memory need not exist."""
    kind = others.type
    name = f"{kind} @llvm.masked.load.v32{type_name(others.dtype)}.p0"
    writing[-1].declarations[f"declare {name}({kind}*, i32, {flags.type}, {kind})"] = None
    operands = f"{_pointer(address, kind)}, i32 1, {flags}, {others}"
    return emit(f"call {name}({operands})", others.dtype, 32)


def store_where(flags: Any, address: Any, value: Any) -> None:
    kind = value.type
    name = f"void @llvm.masked.store.v32{type_name(value.dtype)}.p0"
    writing[-1].declarations[f"declare {name}({kind}, {kind}*, i32, {flags.type})"] = None
    statement(f"call {name}({value}, {_pointer(address, kind)}, i32 1, {flags})")


def fill(address: Any, nbytes: Any, byte: int = 0) -> None:
    writing[-1].declarations["declare i8* @memset(i8*, i32, i64)"] = None
    emit(f"call i8* @memset({_pointer(address, 'i8')}, i32 {byte}, {traced(nbytes, I64)})", I64)


FUNCTIONS.update(load=load, store=store)


class Record(ctypes.Structure):
    """A struct of 64-bit integers, one for each name that a `@record` class annotates as `int`.

    Python uses an instance. Machine code uses `TheClass.at(address)`, with the same attributes.
    """

    @classmethod
    def at(cls, address: Any, index: Any = 0) -> Any:
        """The record at a traced address, or the one so many further on."""
        return _TracedRecord(cls, address + index * ctypes.sizeof(cls))

    @classmethod
    def nbytes(cls) -> int:
        return ctypes.sizeof(cls)

    @classmethod
    def within(cls, array: np.ndarray, index: int) -> Self:
        return cls.from_buffer(array.data, index * ctypes.sizeof(cls))

    address = property(ctypes.addressof)

    def point(self, name: str, array: Any) -> Any:
        """Set a field to an array's address, and keep the array alive."""
        self.__dict__[name] = array  # the field's descriptor goes before this
        setattr(self, name, 0 if array is None else address_of(array))
        return array

    def array(self, name: str) -> Any:
        """What a field was pointed at."""
        return self.__dict__.get(name)


SomeRecord = TypeVar("SomeRecord", bound=type[Record])


def record(cls: SomeRecord) -> SomeRecord:
    names = [name for name, kind in cls.__annotations__.items() if kind in (int, "int")]
    cls._fields_ = [(name, ctypes.c_int64) for name in names]
    return cls


class _TracedRecord:
    def __init__(self, kind: type[Record], address: Any) -> None:
        self.__dict__.update(_kind=kind, address=address)

    def __getattr__(self, name: str) -> Any:
        return load(self._address_of(name))

    def __setattr__(self, name: str, value: Any) -> None:
        store(self._address_of(name), traced(value, I64))

    def _address_of(self, name: str) -> Any:
        return emit(f"add {self.address}, {getattr(self._kind, name).offset}", I64)
