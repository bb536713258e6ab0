"""The exception classes that CuPy's users catch. Each message also says what to do."""

from typing import Any, TextIO

from gpulib.faults import CompileError

# CUDA's codes, which its driver and its runtime share.
INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 1, 2, 101
FILE_NOT_FOUND, INVALID_HANDLE, NOT_FOUND, OUT_OF_RESOURCES = 301, 400, 500, 701


def _message(name: str, status: int, detail: str) -> str:
    from cuda.bindings import runtime

    text = runtime.cudaGetErrorString(runtime.cudaError_t(status))[1].decode()
    return f"{name}: {text}. {detail}" if detail else f"{name}: {text}"


class CUDADriverError(RuntimeError):
    """A launch or a look-up that the driver would refuse."""

    def __init__(self, status: int, detail: str = "") -> None:
        super().__init__(status, detail)
        self.status = status

    def __str__(self) -> str:
        from cuda.bindings import driver

        return _message(driver.CUresult(self.status).name, *self.args)


class CUDARuntimeError(RuntimeError):
    """A call that the runtime would refuse. A kernel's fault is a DeviceError, and never this."""

    def __init__(self, status: int, detail: str = "") -> None:
        super().__init__(status, detail)
        self.status = status

    def __str__(self) -> str:
        from cuda.bindings import runtime

        return _message(runtime.cudaError_t(self.status).name, *self.args)


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int, limit: int = 0) -> None:
        super().__init__(size, total, limit)

    def __str__(self) -> str:
        size, total, limit = self.args
        note = f", limit set to: {limit:,} bytes" if limit else ""
        return f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes{note})."


class CompileException(CompileError):
    def __init__(
        self, msg: str, source: str = "", name: str = "", options: Any = (), backend: str = "nvrtc"
    ) -> None:
        super().__init__(msg)
        self.source, self.name, self.options, self.backend = source, name, options, backend

    def get_message(self) -> str:
        return str(self)

    def dump(self, f: TextIO) -> None:
        print(f"{self}\nOptions: {' '.join(self.options)}\nSource of {self.name}:", file=f)
        for number, line in enumerate(self.source.split("\n"), 1):
            print(f"{number:4} {line}", file=f)
