"""Making a captured launch again, with its pointers moved to new memory."""

import numpy as np

from gpulib.capture.launch import CapturedLaunch, KernelCode
from gpulib.capture.memory import words_of
from gpulib.runtime.backends.protocol import Backend
from gpulib.runtime.launch import ArrayArgument, Launch
from gpulib.runtime.loading import KernelDescription, LoadedModule
from gpulib.runtime.naming import array_arguments


class Placed:
    """`launch` is ready to start on `backend`. Its memory lasts as long as this object."""

    def __init__(self, code: KernelCode, captured: CapturedLaunch, backend: Backend) -> None:
        module = LoadedModule(code.source, backend)
        kernel = KernelDescription(
            module,
            code.name,
            symbol=code.symbol,
            origins=lambda: code.origins,
            users_lines=lambda: dict(code.users_lines),
            cooperative=code.cooperative,
        )
        if sum(slot.offset + slot.size for slot in kernel.slots[-1:]) != len(captured.params):
            raise ValueError("it takes other parameters when it is compiled for the emulator")
        self._captured = captured
        self._allocations = {
            r: backend.allocate(r.lead + r.size, "device") for r in captured.regions
        }
        for region in captured.regions:
            data = np.zeros(region.size, "u1") if region.data is None else np.array(region.data)
            for offset, address in region.pointers.items():
                data[offset : offset + 8].view("u8")[0] = self.moved(address)
            backend.upload(self.moved(region.start), data, region.written)
        self.variables = [name for name in module.plain_variables() if name in captured.variables]
        for symbol in self.variables:
            address, nbytes = backend.variable(module.handle, symbol)
            content = self._with_pointers_moved(captured.variables[symbol])
            backend.upload(address, np.frombuffer(content[:nbytes], "u1"))
        params = self._with_pointers_moved(captured.params)
        shared_mem = captured.shared_mem if code.shared_mem is None else code.shared_mem
        self.launch = Launch(kernel, captured.grid, captured.block, params, shared_mem)
        self.launch.arrays = self._named(captured.arrays)

    def moved(self, address: int) -> int:
        """Where a byte of the capture now lies. Any other number stays as it is."""
        if region := self._captured.region_at(address):
            return self._allocations[region].ptr + region.lead + address - region.start
        return address

    def _with_pointers_moved(self, data: bytes) -> bytes:
        words = words_of(data)
        moved = np.array([self.moved(word) for word in words.tolist()], "u8")
        return moved.tobytes() + data[words.nbytes :]

    def _named(self, arrays: list[ArrayArgument]) -> list[ArrayArgument]:
        """The shapes that Python knew. A RawKernel's arrays get their names from its signature."""
        known = [array._replace(address=self.moved(array.address)) for array in arrays]
        named = []
        for parameter in array_arguments(self.launch):
            array = next((array for array in known if array.address == parameter.address), None)
            if array is None:
                named.append(parameter)
                continue
            known.remove(array)
            name = parameter.name if array.name.startswith("argument ") else array.name
            named.append(array._replace(name=name, parameter=parameter.parameter))
        return named
