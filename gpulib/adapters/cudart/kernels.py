"""Registering a library's kernels and variables, and launching the kernels."""

import ctypes
import os
import re
import struct
import sys
from dataclasses import dataclass, replace
from functools import cached_property

from cuda.bindings import runtime

from gpulib.adapters import gpu, origins
from gpulib.adapters.cudart import UNREAD, binaries, calls, host_lines
from gpulib.adapters.cudart.calls import (
    Configuration,
    CudaError,
    Int,
    Stream,
    serves,
    store,
    this_thread,
)
from gpulib.adapters.memory import address_of, buffer_at, emulator
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse
from gpulib.faults import CompileError, DeviceError, Dim3, Fault, Line
from gpulib.runtime.entry import pack_parameters
from gpulib.runtime.launch import Launch, Launched, TooManyRegisters, check_geometry
from gpulib.runtime.lines import Site, locate, user_calls
from gpulib.runtime.loading import KernelDescription, LoadedModule, plain_name
from gpulib.runtime.source import Compiled, Source

_CONFIG = struct.Struct("6I3QI")  # cudaLaunchConfig_t
_ATTRIBUTE = struct.Struct("I4x3i52x")  # cudaLaunchAttribute, whose value is a union
_libc = ctypes.CDLL(None)


class BuiltModule(LoadedModule):
    """PTX that a build has made already. Its source is compiled again only for the debug build."""

    is_from_cpp = True

    def __init__(self, source: Source, ptx: str) -> None:
        self.source, self.backend, self.compiled = source, emulator(), Compiled(ptx)
        self.arch = self.backend.arch
        self.handle = self.backend.load(self.compiled, source.file, self._debug_ptx)

    @cached_property
    def debug_build(self) -> Compiled | None:
        try:
            debug = super().debug_build
        except (CompileError, OSError):  # its headers may be gone, and that must not hide a fault
            return None
        kernels = re.findall(r"\.entry (\S+\()", self.compiled.ptx)
        return debug if debug and all(kernel in debug.ptx for kernel in kernels) else None


@dataclass
class Binary:
    """The device code of one compiled file. It is loaded when it is first used."""

    address: int
    library: host_lines.Library
    sites: tuple[Site, ...]  # the Python calls that loaded the library

    @cached_property
    def module(self) -> BuiltModule:
        *_, header_size, size = binaries.HEADER.unpack(ctypes.string_at(self.address, 16))
        for image in binaries.ptx_images(ctypes.string_at(self.address, header_size + size)):
            ptx, source = binaries.split_recipe(image)
            name = os.path.basename(self.library.path)
            return BuiltModule(source or Source(ptx, f"{name}.ptx", compiler=None), ptx)
        refuse(f"device code in {self.library.path} that was compiled without gpulib, or linked,")

    @cached_property
    def origins(self) -> dict[int, Line]:
        return origins.of_written_file(self.module.source, self.sites)


@dataclass
class HostKernel:
    binary: Binary
    symbol: str
    dynamic_shared: int | None = None  # the most that it has opted in to

    @cached_property
    def description(self) -> KernelDescription:
        return self._describe(cooperative=False)

    @cached_property
    def cooperative(self) -> KernelDescription:
        return self._describe(cooperative=True)

    def _describe(self, cooperative: bool) -> KernelDescription:
        module, name = self.binary.module, plain_name(self.symbol)
        return KernelDescription(
            module,
            name,
            symbol=self.symbol,
            origins=lambda: self.binary.origins,
            cooperative=cooperative,
        )

    @property
    def shared_limit(self) -> int:
        if self.dynamic_shared is None:
            return gpu.SHARED_WITHOUT_OPT_IN
        return self.description.function.static_shared + self.dynamic_shared


# All three are by an address in the library, which is what its calls know them by.
_binaries: dict[int, Binary] = {}
_kernels: dict[int, HostKernel] = {}
_variables: dict[int, tuple[Binary, str]] = {}
_managed: list[tuple[int, int, str]] = []  # a binary, the host's pointer, and the symbol


@serves("__cudaRegisterFatBinary")
def _register_binary(wrapper: int) -> int:
    library = host_lines.library_at(wrapper)
    assert library is not None
    host_lines.follow(library)
    address = ctypes.c_uint64.from_address(wrapper + 8).value
    _binaries[wrapper] = Binary(address, library, origins.calling_sites())
    return wrapper


@serves("__cudaRegisterFunction")
def _register_function(binary: int, function: int, symbol: int) -> None:
    _kernels[function] = HostKernel(_binaries[binary], ctypes.string_at(symbol).decode())


@serves("__cudaRegisterVar")
def _register_variable(binary: int, variable: int, symbol: int) -> None:
    _variables[variable] = _binaries[binary], ctypes.string_at(symbol).decode()


@serves("__cudaRegisterManagedVar")
def _register_managed_variable(binary: int, pointer: int, symbol: int) -> None:
    _managed.append((binary, pointer, ctypes.string_at(symbol).decode()))


@serves("__cudaInitModule")
def _place_managed_variables(binary: int) -> int:
    """The host reaches a `__managed__` variable through a pointer, which is set here."""
    for _, pointer, symbol in (each for each in _managed if each[0] == binary):
        address, nbytes = emulator().variable(_binaries[binary].module.handle, symbol)
        host = address_of(buffer_at(address).host)
        store(pointer, emulator().register_host(host, nbytes))
    return True


@serves("__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary", "__cudaRegisterHostVar")
def _nothing_to_register() -> None:
    pass


def quote(site: Site) -> Line | None:
    """A line of the host's code. Its file may be gone, or have been written from a string."""
    for kernel in _kernels.values():
        if kernel.binary.module.source.file == site[0]:
            return kernel.description.quote(Line(*site))
    return locate(site)


def variable(host_address: int) -> tuple[int, int] | None:
    """The address and the size of the `__device__` variable that the host's shadow stands for."""
    if host_address not in _variables:
        return None
    binary, symbol = _variables[host_address]
    return emulator().variable(binary.module.handle, symbol)


def _kernel(function: int) -> HostKernel:
    if function not in _kernels:
        raise CudaError("InvalidDeviceFunction")
    return _kernels[function]


@serves("__cudaGetKernel", "cudaGetKernel")
def _get_kernel(result: int, function: int) -> None:
    store(result, function)


@serves("__cudaPushCallConfiguration")
def _push_configuration(grid: Dim3, block: Dim3, shared: int, stream: int) -> None:
    this_thread().configurations.append((grid, block, shared, stream))


@serves("__cudaPopCallConfiguration")
def _pop_configuration(grid: int, block: int, shared: int, stream: int) -> None:
    sizes = this_thread().configurations.pop()
    (ctypes.c_uint32 * 3).from_address(grid)[:] = list(sizes[0])
    (ctypes.c_uint32 * 3).from_address(block)[:] = list(sizes[1])
    store(shared, sizes[2])
    store(stream, sizes[3])
    this_thread().in_chevrons = True


@serves("__cudaLaunchKernel", "cudaLaunchKernel")
def _launch_kernel(
    function: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: Stream
) -> None:
    _launch(function, arguments, (grid, block, shared, stream))


@serves("cudaLaunchCooperativeKernel")
def _launch_cooperative(
    function: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: Stream
) -> None:
    _launch(function, arguments, (grid, block, shared, stream), cooperative=True)


@serves("cudaLaunchKernelExC")
def _launch_with_attributes(address: int, function: int, arguments: int) -> None:
    fields = _CONFIG.unpack(ctypes.string_at(address, _CONFIG.size))
    *sizes, shared, stream, attributes, count = fields
    cooperative, cluster = False, None
    packed = ctypes.string_at(attributes, count * _ATTRIBUTE.size)
    for kind, x, y, z in _ATTRIBUTE.iter_unpack(packed):
        name = runtime.cudaLaunchAttributeID(kind).name
        if name == "cudaLaunchAttributeCooperative":
            cooperative = bool(x)
        elif name == "cudaLaunchAttributeClusterDimension" and gpu.MODEL.capability >= 90:
            cluster = x, y, z
        elif name != "cudaLaunchAttributeProgrammaticStreamSerialization":  # it only starts sooner
            refuse(f"a launch with {name} on {gpu.MODEL.title}")
    configuration = tuple(sizes[:3]), tuple(sizes[3:]), shared, calls.stream_of(stream)
    _launch(function, arguments, configuration, cooperative, cluster)


def _launch(
    function: int,
    arguments: int,
    configuration: Configuration,
    cooperative: bool = False,
    cluster: Dim3 | None = None,
) -> None:
    grid, block, shared, stream = configuration
    thread = this_thread()
    in_chevrons, thread.in_chevrons = thread.in_chevrons, False
    if calls.is_refused():
        raise CudaError("NotSupported")
    host = _kernel(function)
    kernel = host.cooperative if cooperative else host.description
    try:
        check_geometry(kernel, grid, block, shared, host.shared_limit)
        gpu.check_cooperative(kernel, grid, block, shared)
    except ValueError as error:
        return _reject(kernel, error, in_chevrons)
    pointers = (ctypes.c_size_t * len(kernel.slots)).from_address(arguments)
    values = map(ctypes.string_at, pointers, [slot.size for slot in kernel.slots])
    params = pack_parameters(kernel.slots, values)
    _libc.fflush(None)  # the host's printf and the kernel's have a buffer each
    order.launch(Launch(kernel, grid, block, params, shared, cluster=cluster), stream)
    sys.stdout.flush()


def _reject(kernel: KernelDescription, reason: ValueError, in_chevrons: bool) -> None:
    """`<<<...>>>` has no result, so its error is a fault unless the program asks for it."""
    names: dict[type, str] = {
        TooManyRegisters: "LaunchOutOfResources",
        gpu.GridTooLarge: "CooperativeLaunchTooLarge",
    }
    error = CudaError(names.get(type(reason), "InvalidValue"))
    line = next((Line(*site) for site in host_lines.calling_sites()), None)
    fault = Fault("launch_error", str(reason), error.code, cuda_line=line)
    fault = Launched(kernel, user_calls(sys._getframe())).blame(fault)
    if not in_chevrons:
        emulator().warn(fault)
        raise error
    unread = DeviceError(replace(fault, message=f"{reason}\n{UNREAD}"))
    this_thread().pending = this_thread().pending or unread


@serves("cudaFuncSetAttribute")
def _set_attribute(function: int, attribute: Int, value: Int) -> None:
    host, name = _kernel(function), runtime.cudaFuncAttribute(attribute).name
    if name == "cudaFuncAttributeMaxDynamicSharedMemorySize":
        if not 0 <= value <= gpu.SHARED_WITH_OPT_IN - host.description.function.static_shared:
            raise CudaError("InvalidValue")
        host.dynamic_shared = value
    elif name != "cudaFuncAttributePreferredSharedMemoryCarveout":  # which only tunes
        refuse(name)


@serves("cudaFuncGetAttributes")
def _get_attributes(result: int, function: int) -> None:
    host = _kernel(function)
    loaded, attributes = host.description.function, runtime.cudaFuncAttributes(_ptr=result)
    attributes.sharedSizeBytes, attributes.numRegs = loaded.static_shared, loaded.registers or 0
    attributes.maxThreadsPerBlock = loaded.max_threads
    attributes.maxDynamicSharedSizeBytes = host.shared_limit - loaded.static_shared
    attributes.ptxVersion = attributes.binaryVersion = int(emulator().arch.removeprefix("compute_"))
    _, attributes.localSizeBytes, attributes.constSizeBytes = loaded.resources or (0, 0, 0)
    attributes.cacheModeCA = 0
    attributes.preferredShmemCarveout = -1


@serves(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
)
def _occupancy(result: int, function: int, threads: Int, shared: int) -> None:
    if threads <= 0:
        raise CudaError("InvalidValue")
    blocks = gpu.blocks_that_fit(_kernel(function).description, threads, shared)
    store(result, blocks, ctypes.c_int)
