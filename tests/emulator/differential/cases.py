"""The differential set: correct kernels whose results were recorded on a real GPU.

Each kernel in `kernels/*.cu` follows a line that says how to run it:

    // launch(grid, block, argument, ..., shared=0, ulps=0, atol=0)

The arguments are written in the words of `inputs.py`. Floats must match bit for bit, any NaN
for any other, unless `ulps` or `atol` allows for approximate instructions; each tolerance is the
largest difference seen, rounded up. A line `// options: FLAG` gives the whole file a compiler flag,
and `// target: compute_90a` makes it Hopper's.
"""

import ctypes
import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from emulator.differential import inputs as words

from gpulib.runtime.compiler import compile_kernel

FOLDER = Path(__file__).parent
RECORDING = FOLDER / "recording.npz"
NAME = re.compile(r"^KERNEL (?:__cluster_dims__\(.*?\) )?(\w+)", re.M)


@dataclass(frozen=True)
class Case:
    topic: str
    name: str
    source: str  # the whole topic's
    own_source: str  # without the topic's other kernels
    grid: tuple
    block: tuple
    specs: tuple
    shared: int = 0
    ulps: int = 0
    atol: float = 0

    @property
    def gpu(self):
        return "h100" if "// target: compute_90a" in self.source else "a100"

    @property
    def ptx(self):
        """The GPU and the emulator are given the same."""
        first, arch = NAME.search(self.source)[1], {"a100": "compute_80", "h100": "compute_90a"}
        options = re.findall(r"^// options: (.*)", self.source, re.M)
        return compile_kernel(self.source, first, arch[self.gpu], ("--device-int128", *options)).ptx

    @cached_property
    def arguments(self):
        """Scalars and host arrays. The values in an output mean nothing."""
        values, rank = [], 0
        for position, spec in enumerate(self.specs):
            if isinstance(spec, words.Spec):
                size = spec.n or spec.rows * int(np.prod(self.grid + self.block))
                draw = words.Draw(f"{self.name} {position}", size, rank)
                values.append(spec.make(draw) if spec.make else np.zeros(size, spec.dtype))
                rank += spec.is_edges
            else:
                values.append(spec)
        return values

    @property
    def arrays(self):
        return {k: v for k, v in enumerate(self.arguments) if isinstance(v, np.ndarray)}

    def is_output(self, position):
        return self.specs[position].make is None

    @property
    def fingerprint(self):
        """Changes with the code, the launch or the inputs, but not with comments or spacing."""
        code = "".join(re.sub("//(?! options:).*", "", self.own_source).split())
        digest = hashlib.sha256(repr((code, self.grid, self.block, self.shared)).encode())
        for value in self.arguments:
            digest.update(value.tobytes())
        return digest.hexdigest()[:16]

    def wrong(self, got, recorded):
        """Which elements of an array differ from the recording by more than is allowed."""
        bits = f"u{got.itemsize}"
        wrong = got.view(bits) != recorded.view(bits)
        if got.dtype.kind in "iu":
            return wrong
        with np.errstate(all="ignore"):
            a, b = words.as_numbers(got).astype("f8"), words.as_numbers(recorded).astype("f8")
            steps = np.maximum(got.view(bits), recorded.view(bits))
            steps -= np.minimum(got.view(bits), recorded.view(bits))
            near = (steps <= self.ulps) | (abs(a - b) < self.atol)
        return wrong & ~(near & np.isfinite(a) & np.isfinite(b) | np.isnan(a) & np.isnan(b))


def load_cases():
    prelude = (FOLDER / "kernels" / "prelude.cuh").read_text()
    for path in sorted(FOLDER.glob("kernels/*.cu")):
        source = prelude + path.read_text()
        head, *sections = re.split(r"^// (?=launch\()", source, flags=re.M)
        for section in sections:
            line, _, code = section.partition("\n")
            name = NAME.search(code)[1]
            declared = eval(line, {**vars(words), **words.TYPES, "launch": _launch})
            yield Case(path.stem, name, source, head + code, **declared)


def _launch(grid, block, *specs, **settings):
    grid, block = ((size,) if isinstance(size, int) else size for size in (grid, block))
    return {"grid": grid, "block": block, "specs": specs, **settings}


def flush_printf():
    """The driver prints through C's buffered stdout."""
    ctypes.CDLL(None).fflush(None)
