"""What goes into the compiler, and what comes out."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Source:
    """The code of one module, and how to compile it."""

    code: str
    file: str  # as faults show it: "scale.cu" for a string, the whole path for a real file
    compiler: Literal["nvrtc", "nvcc"] | None = "nvrtc"  # None if the code is PTX already
    options: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # C++ names to instantiate and look up, such as "scale<float>"
    arch: str | None = None  # the back end's own, unless given
    standard_headers: bool = True  # whether NVRTC gets stand-ins for <stdint.h> and the like

    @property
    def has_line_flag(self) -> bool:
        """Whether the options already ask for source lines in the PTX."""
        return bool({"-G", "--device-debug", "-lineinfo", "--generate-line-info"} & {*self.options})

    @property
    def title(self) -> str:
        """What a message calls it."""
        if self.compiler == "nvrtc" and self.names and self.file == source_file(self.names[0]):
            return f"kernel `{self.names[0]}`"
        return self.file

    def no_such_name(self, complaint: str) -> str:
        """The message for a name among `names` that the compiler could not find."""
        names = " or ".join(f"`{name}`" for name in self.names)
        return (
            f"the source has no single __global__ function {names} ({complaint}). Check its "
            "spelling, its namespace and its template arguments."
        )


@dataclass(frozen=True)
class Compiled:
    ptx: str
    cubin: bytes = b""  # empty for a virtual architecture
    symbols: dict[str, str] = field(default_factory=dict)  # each of `Source.names`, in the PTX
    log: str = ""  # the compiler's warnings

    @property
    def symbol(self) -> str:
        """The name in the PTX of the one kernel that was asked for."""
        (symbol,) = self.symbols.values()
        return symbol


def source_file(name: str) -> str:
    """The file name under which the source of the kernel `name` is compiled and shown."""
    return name.partition("<")[0].rpartition(":")[2].strip() + ".cu"
