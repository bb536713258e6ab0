"""The line of a fault from a core dump, in a confined copy of the program."""

import pytest

from gpulib.triage.dump_run import add_line_from_dump
from gpulib.triage.finding import Finding
from gpulib.triage.program import UserProgram
from gpulib.triage.watch.run import RunOptions
from gpulib.triage.watch.runner import Runner

PROGRAM = '''\
import cupy as cp
gather = cp.RawKernel(r"""
extern "C" __global__ void gather(float* x, long long at) {
    x[blockIdx.x] = x[blockIdx.x == 3 ? at : 0] + 1;
}""", "gather")
x = cp.zeros(8, "float32")
gather((5,), (1,), (x, 1 << 36))
result = str(x.get())
open("result.txt", "w").write(result)
'''


@pytest.mark.gpu
def test_the_line_and_the_block_and_nothing_left_behind(tmp_path):
    path = tmp_path / "main.py"
    path.write_text(PROGRAM)
    options = RunOptions(UserProgram(path, {str(path): PROGRAM}, (), tmp_path), "cuda", 60)
    with Runner() as runner:
        run = runner.run(options)
    finding = Finding(options, run, run.fault)
    assert add_line_from_dump(finding, print)
    line = finding.fault.cuda_line
    assert (line.file, line.number, finding.fault.block) == (str(path), 4, (3, 0, 0))
    assert [file.name for file in tmp_path.iterdir()] == ["main.py"]
