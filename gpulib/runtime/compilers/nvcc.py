"""A whole .cu file to PTX and machine code, through nvcc. Its host code is parsed and dropped."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpulib.faults import CompileError
from gpulib.runtime.compilers.headers import (
    cure_for_cuda_header,
    include_folders,
    installed_folders,
)
from gpulib.runtime.source import Compiled, Source

_NAMES_FILE = "gpulib-names"  # under which the compiler reports an error in a name expression

# Many projects' builds give these, which only let more code compile.
_LENIENT_FLAGS = ("--expt-relaxed-constexpr", "--extended-lambda")

_TARGET_FLAGS = (
    "-arch",
    "--gpu-architecture",
    "-code",
    "--gpu-code",
    "-gencode",
    "--generate-code",
)

# Host code written for CUDA 12 or earlier often uses these, which CUDA 13 dropped. It never runs
# here, so it is enough to declare them. That is done only after an error that names one.
_DROPPED_NAME = re.compile(
    r'error: .*"(cudaThreadSynchronize|cudaThreadExit|cudaMemLocation|cudaDeviceProp)"'
)
_OLDER_HOST_API = """
#include <cuda_runtime.h>
#if CUDART_VERSION >= 13000
cudaError_t cudaThreadSynchronize();
cudaError_t cudaThreadExit();
cudaError_t cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t = 0);
cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, int);
struct olderDeviceProp : cudaDeviceProp {
    int clockRate, memoryClockRate, computeMode, deviceOverlap, kernelExecTimeoutEnabled;
    int maxTexture1DLinear, singleToDoublePrecisionPerfRatio, cooperativeMultiDeviceLaunch;
};
#define cudaDeviceProp olderDeviceProp
#endif
"""

# Advice, by what an error says.
_CURES = {
    r'identifier "(__shfl(?:_up|_down|_xor)?|__any|__all|__ballot)" is undefined': (
        "{0} is gone from compute capability 7.0 on. Call {0}_sync, with the lanes' mask first."
    ),
    r'identifier "([A-Z][A-Z0-9_]+)" is undefined': (
        "If your build defines {0}, give options=('-D{0}=VALUE',)."
    ),
    "error: texture is not a template": (
        "CUDA 12 dropped texture references. Pass a cudaTextureObject_t, which needs a GPU."
    ),
}


def find_nvcc() -> str:
    """The nvcc beside the headers in use, as that of the `nvcc` extra is, or else the system's."""
    roots = [Path(folder).parent for folder in include_folders()[:1]]
    roots += [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    folders = [*(str(root / "bin") for root in roots), *os.get_exec_path(), "/usr/local/cuda/bin"]
    found = shutil.which("nvcc", path=os.pathsep.join(folders))
    if found is None:
        raise CompileError(
            'a whole .cu file needs nvcc, and there is none. Install gpulib\'s "nvcc" extra, or '
            "put the CUDA Toolkit's bin folder on PATH. Kernel(code, name) compiles device code "
            "without it."
        )
    return os.path.realpath(found)  # nvcc finds its parts from its own path


def compile_file(source: Source, arch: str) -> Compiled:
    try:
        return _compile(source, arch)
    except CompileError as error:
        if not _DROPPED_NAME.search(str(error)):
            raise
    return _compile(source, arch, _OLDER_HOST_API)


def _compile(source: Source, arch: str, declarations: str = "") -> Compiled:
    options = _without_targets(source.options)
    flags = [f"-arch={_target(source.options, arch)}", "-Wno-deprecated-gpu-targets"]
    flags += [*_LENIENT_FLAGS, *options]
    if not source.has_line_flag:
        flags.append("-lineinfo")
    with tempfile.TemporaryDirectory(prefix="gpulib-") as scratch:
        unit, ptx, cubin = (Path(scratch, f"unit.{end}") for end in ("cu", "ptx", "cubin"))
        unit.write_text(declarations + _translation_unit(source), "utf-8", "surrogateescape")
        # nvcc would split a path at its commas and hand it to a shell. In a file it stays whole.
        paths = Path(scratch, "paths")
        paths.write_bytes(os.fsencode(_include_path(source)))
        flags.append(f"-Xcompiler=@{paths}")
        # The symbols of static and unnamed things hold a hash of the main file's path. That must
        # be the same in the debug build, so the main file is an empty one, with the code before it.
        main = ["-include", str(unit), "-x", "cu", os.devnull]
        log = run_nvcc(source, [find_nvcc(), "-ptx", *flags, *main, "-o", str(ptx)])
        text = ptx.read_text("utf-8", "replace")
        machine_code = b""
        if arch.startswith("sm_"):
            run_nvcc(source, [find_nvcc(), "-cubin", *flags, str(ptx), "-o", str(cubin)])
            machine_code = cubin.read_bytes()
    return Compiled(text, machine_code, _symbols(source, text), log)


def _include_path(source: Source) -> str:
    """Options for g++. nvcc adds CUDA's own headers, and `-idirafter` hides none of those."""
    home = os.path.dirname(source.file)
    options = [
        f"-iquote{home}",
        *(f"-idirafter{folder}" for folder in (home, *installed_folders())),
    ]
    return "\n".join(f'"{_escaped(option)}"' for option in options)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _without_targets(options: tuple[str, ...]) -> list[str]:
    """Options copied from a build name the cards that it is for. This compile is for one only."""
    kept = []
    for before, option in zip(("", *options), options, strict=False):
        if before not in _TARGET_FLAGS and re.split("[= ]", option)[0] not in _TARGET_FLAGS:
            kept.append(option)
    return kept


def _target(options: tuple[str, ...], arch: str) -> str:
    """`arch`, with its own extra instructions if the options ask for them, as "sm_90a" does."""
    extra = f"_{arch.partition('_')[2]}a"
    return f"{arch}a" if any(extra in option for option in options) else arch


def _translation_unit(source: Source) -> str:
    """The file's text under its own name, and then a pointer to each thing that was asked for.

    Taking the address of `forward<float>` instantiates it, and shows its mangled name in the PTX:

        .global .align 8 .u64 gpulib_name_0 = _Z7forwardIfEvPT_;
    """
    pointers = [
        f'extern "C" {{ __device__ const void* gpulib_name_{number} = (const void*)({name}); }}'
        for number, name in enumerate(source.names)
    ]
    start = f'#line 1 "{_escaped(source.file)}"'
    end = "namespace end_of_file {}"  # where a missing brace shows, still under the file's name
    return "\n".join([start, source.code, "", end, f'#line 1 "{_NAMES_FILE}"', *pointers, ""])


def _symbols(source: Source, ptx: str) -> dict[str, str]:
    symbols = dict(re.findall(r"\bgpulib_name_(\d+) = (?:generic\()?([\w$]+)", ptx))
    if len(symbols) < len(source.names):
        raise CompileError(source.no_such_name("it is not in the device code"))
    return {name: symbols[str(number)] for number, name in enumerate(source.names)}


def run_nvcc(source: Source, command: list[str]) -> str:
    """Gives the compiler's warnings."""
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"LC_ALL": "C"},  # `explain` reads English
    )
    log = result.stdout.strip()
    if result.returncode:
        raise CompileError(explain(source, log))
    return log


def explain(source: Source, log: str) -> str:
    """The compiler's log, with advice where a kind of error has a known cure."""
    first_error = re.search(r"^(.*?)\(\d+\): error: (.*)", log, re.MULTILINE)
    if first_error and first_error[1] == _NAMES_FILE:
        return source.no_such_name(first_error[2])
    log = re.split(rf"^{_NAMES_FILE}\(", log, flags=re.MULTILINE)[0]  # echoes of an earlier error
    log = log.replace("In file included from <command-line>:\n", "").strip()
    log = log.replace(f'compilation of "{os.devnull}"', f'compilation of "{source.file}"')
    if missing := re.search(r"fatal error: (.+): No such file", log):
        log += "\n" + _cure_for_header(missing[1])
    elif shutil.which("g++") is None:
        log += "\nnvcc needs the host's C++ compiler, and g++ is not on PATH. Install it, as with "
        log += "`apt install g++`, or name another with options=('-ccbin', 'PATH')."
    for pattern, cure in _CURES.items():
        if found := re.search(pattern, log):
            log += "\n" + cure.format(*found.groups())
    return f"{source.title} does not compile:\n{log}"


def _cure_for_header(header: str) -> str:
    if cure := cure_for_cuda_header(header):
        return cure
    if header.startswith(("torch/", "ATen/", "c10/")):
        return (
            f"<{header}> is PyTorch's. Give an -I option for each folder of "
            "torch.utils.cpp_extension.include_paths(), and one for Python's own headers."
        )
    if re.fullmatch(r"helper_(cuda|functions|math|timer|string|image|gl)\.h", header):
        return (
            f"<{header}> is in the Common folder of NVIDIA's cuda-samples repository, and not in "
            "CUDA. Give options=('-Icuda-samples/Common',)."
        )
    if header == "nvToolsExt.h":
        return f"CUDA now has it as <nvtx3/{header}>. {cure_for_cuda_header(f'nvtx3/{header}')}"
    return f"Install the library that has <{header}>, and give options=('-IFOLDER',)."
