"""Programs as people run them, and verdicts that say what was not seen."""

import pytest
from notebook_tools import GPULIB, run, write_notebook
from triage_tools import check, investigate, said, script, triage

import gpulib

KERNELS = """
import gpulib

poke = gpulib.Kernel("__global__ void poke(float* x, long long at) { x[at] = 1; }", "poke")


def work(at):
    x = gpulib.zeros(4, "f4")
    poke(1, 1, (x, at))
    return x


def wait_for_work(at):
    return work(at).get()[0]
"""
LAUNCH_LINE = 8
STARTS = {
    "spawn": "p = get_context('spawn').Process(target=work, args=(at,)); p.start(); p.join()",
    "fork": "p = get_context('fork').Process(target=work, args=(at,)); p.start(); p.join()",
    "pool": "with get_context('forkserver').Pool(1) as pool: pool.map(wait_for_work, [at])",
    "python": "subprocess.run([sys.executable, '-c', f'import kernels; kernels.work({at})'])",
}
PARENT = """
import subprocess, sys
from multiprocessing import get_context
from kernels import wait_for_work, work

if __name__ == "__main__":
    at = int(sys.argv[1])
    {start}
"""
FAILING_CHILD = """
from multiprocessing import Process
def work():
    raise KeyError("in the child")
child = Process(target=work)
child.start(), child.join()
"""
FAR = str(2**36)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script(tmp_path, KERNELS, "kernels.py")


def assert_blames_poke(finding):
    fault = finding.fault
    assert fault and (fault.kind, fault.kernel) == ("illegal_address", "poke"), said(finding)
    assert fault.python_line.file.endswith("kernels.py") and fault.python_line.number == LAUNCH_LINE


@pytest.mark.parametrize("start", STARTS)
def test_a_fault_in_a_child_process_is_found(start, tmp_path):
    assert_blames_poke(investigate(script(tmp_path, PARENT.format(start=STARTS[start])), FAR))


def test_a_clean_child_s_launches_count(tmp_path):
    finding = investigate(script(tmp_path, PARENT.format(start=STARTS["pool"])), "0")
    assert finding.verdict == "clean: no fault found" and "2 launches ran" in said(finding)


def test_a_child_s_exception_is_reported_at_its_own_line(tmp_path):
    text = FAILING_CHILD + "assert child.exitcode == 0\n"
    fault = investigate(script(tmp_path, text)).fault
    assert "in the child" in fault.message and fault.python_line.number == 3


def test_a_child_s_exception_that_the_program_ignores_is_told(tmp_path):
    name = script(tmp_path, FAILING_CHILD)
    finding = investigate(name)
    assert finding.fault is None and "have the program fail when its child does" in said(finding)
    outcome = gpulib.run_script({name: (tmp_path / name).read_text()})
    (warning,) = outcome.warnings
    assert outcome.fault is None and "in the child" in warning.message
    assert (warning.python_line.file, warning.python_line.number) == (name, 3)


def test_a_data_loader_s_worker_is_followed(tmp_path):
    pytest.importorskip("torch")
    text = f"""
    import torch, kernels
    loader = torch.utils.data.DataLoader([0, {FAR}], num_workers=1, collate_fn=lambda batch:
        float(kernels.wait_for_work(batch[0])))
    print(list(loader))
    """
    assert_blames_poke(investigate(script(tmp_path, text)))


def test_torchrun_s_workers_are_followed(tmp_path):
    pytest.importorskip("torch")
    name = script(tmp_path, f"import os, kernels\nkernels.work(int(os.environ['RANK']) * {FAR})")
    assert_blames_poke(investigate("torchrun", "--standalone", "--nproc-per-node=2", name))


def test_a_package_is_run_as_python_runs_it(tmp_path):
    (tmp_path / "tool").mkdir()
    script(tmp_path, "from kernels import work", "tool/steps.py")
    script(
        tmp_path,
        "import sys\nfrom . import steps\nsteps.work(int(sys.argv[1]))",
        "tool/__main__.py",
    )
    assert_blames_poke(investigate("tool", FAR, module=True))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_thing", "no module named"),
        ("json.nothing", "no module named"),
        ("main.py", "name"),
    ],
)
def test_a_wrong_module_is_a_wrong_call(name, message, tmp_path):
    done = run([*GPULIB, "triage", "-m", name], tmp_path)
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "triage").exists()


TESTS = """
from kernels import wait_for_work

def test_first():
    assert wait_for_work(0) == 1

def test_second():
    assert wait_for_work({at}) == 1
"""


def test_pytest_gives_the_kernel_and_a_reproducer(tmp_path):
    script(tmp_path, TESTS.format(at=FAR), "test_work.py")
    fault = triage("pytest", tmp_path, "-m", "--budget", "0", "--", "-q", "test_work.py")
    assert (fault["kernel"], fault["python_line"]["file"]) == ("poke", "kernels.py")
    assert fault["surfaced_at"]["file"] == "kernels.py"
    assert fault["python_stack"][0]["file"] == "test_work.py"
    assert check("out/repro.ipynb", tmp_path)["status"] == "passed"


def test_a_failing_test_is_reported_at_its_assertion(tmp_path):
    script(tmp_path, TESTS.format(at=1), "test_work.py")
    finding = investigate("pytest", "-q", module=True)
    assert finding.fault.python_line.text == "assert wait_for_work(1) == 1"
    assert "`poke`, 2 times" in said(finding)


@pytest.mark.parametrize(
    "line", ["self.assertEqual(1, 2)", "{}['key']", "with self.subTest(): self.fail()"]
)
def test_unittest_s_failure_is_reported_at_its_line(line, tmp_path):
    text = f"""
    import unittest
    class Tests(unittest.TestCase):
        @unittest.expectedFailure
        def test_a(self):
            self.fail()
        def test_b(self):
            with self.subTest(): pass
            {line}
    """
    script(tmp_path, text, "test_it.py")
    assert investigate("unittest", module=True).fault.python_line.text == line


def test_the_report_is_the_cause_then_leads_then_what_was_not_seen(tmp_path):
    lines = ["import kernels, gpulib, os", "x = gpulib.zeros(4, 'f4')"]
    lines += [*["kernels.poke(1, 1, (x, 0))"] * 10, "os.system('true')", "raise MemoryError"]
    *leads, unseen = investigate(script(tmp_path, "\n".join(lines))).told
    assert leads[0].count("`poke`, 1 time") == 4 and leads[1].startswith("11 launches ran")
    assert len(leads) == 3 and leads[2].startswith("The limits were those of an A100. Streams")
    assert unseen.startswith("Not looked at: `true`")


def test_a_program_that_launches_nothing_is_not_called_clean(tmp_path):
    script(tmp_path, TESTS.format(at=FAR), "test_work.py")
    done = run([*GPULIB, "triage", "test_work.py"], tmp_path)
    assert "launched no kernel" in done.stdout and "-m pytest -- test_work.py" in done.stdout
    assert "clean" not in (done.stdout + (tmp_path / "triage/report.md").read_text()).lower()


def test_a_program_that_was_not_watched_is_named(tmp_path):
    finding = investigate(
        script(tmp_path, "import os, kernels\nkernels.work(0)\nos.system('true')")
    )
    assert "clean" not in finding.verdict and "`true`, which triage did not watch" in said(finding)


def test_a_fault_under_the_magic_is_the_verdict_and_not_its_echo(tmp_path):
    cells = "import gpulib, kernels", f"%%isolate\nx = kernels.work({FAR})", "print(x)"
    finding = investigate(write_notebook(tmp_path / "bug.ipynb", *cells))
    assert_blames_poke(finding)
    assert "in isolation, at cell 2" in said(finding) and "NameError" in said(finding)


def test_an_isolated_cell_s_own_output_has_its_number(tmp_path):
    cells = "import kernels", "y = 1", "%%isolate outcome\n1 / 0", "print(outcome.fault.route)"
    done = run([*GPULIB, "triage", write_notebook(tmp_path / "n.ipynb", *cells)], tmp_path)
    assert "at cell 3, line 2" in done.stdout and "cell 1" not in done.stdout


def test_a_failure_after_a_fault_in_isolation_is_its_echo(tmp_path):
    text = f"import gpulib, kernels\ngpulib.isolate(kernels.work, {FAR}).value.get()"
    finding = investigate(script(tmp_path, text))
    assert_blames_poke(finding)
    assert "AttributeError" in said(finding)


def test_a_child_that_outlives_its_parent_is_seen_to_its_end(tmp_path):
    text = f"""
    import os, time, kernels
    if os.fork() == 0:
        time.sleep(1)
        kernels.work({FAR})
    """
    assert_blames_poke(investigate(script(tmp_path, text)))
