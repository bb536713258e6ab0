"""Short, ordinary uses of CuPy, PyTorch and Numba: recorded on a GPU, replayed on the emulator.

    python tests/conformance/conformance.py record cupy [--jobs 12] [--out FOLDER]    on a GPU
    python tests/conformance/conformance.py replay cupy [-k TEXT]                     anywhere

A family is a file, `cases/LIBRARY/FAMILY.py`. At its top level, each of these is a case:

    cp.ones(3, "float16") + 1.0       an expression, named by its own text
    def zero_grid(): ...              a function with no parameters, no decorator and no leading `_`
    CASES = {"add float16": f, ...}   each function in this dict, for cases that are generated

The file starts with a docstring, and the rest of it is the cases' helpers. A case's outcome is the
value that it gives, or the class of what it raises: see `outcomes.py`. Cases share a process, so
each leaves it as it found it.
"""

import argparse
import ast
import hashlib
import json
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE))
from outcomes import describe, describe_error, difference  # noqa: E402

# The module of each library that has `synchronize`.
LIBRARIES = {"cupy": "cupy.cuda.runtime", "torch": "torch.cuda", "numba": "numba.cuda"}


def load_family(path):
    """Each case of one file, as its name, a digest of its code, and a function that runs it."""
    statements = ast.parse(path.read_text(encoding="utf-8")).body[1:]  # after the docstring
    module = ModuleType(f"{path.parent.name}_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    helpers = [each for each in statements if not isinstance(each, ast.Expr)]
    exec(compile(ast.Module(helpers, []), path, "exec"), vars(module))
    for each in statements:
        if isinstance(each, ast.Expr):
            code = compile(ast.Expression(each.value), path, "eval")
            yield ast.unparse(each), "", partial(eval, code, vars(module))
        elif isinstance(each, ast.FunctionDef) and _is_case(each):
            text = ast.get_source_segment(path.read_text(encoding="utf-8"), each)
            digest = hashlib.sha256("".join(text.split()).encode()).hexdigest()[:8]
            yield each.name, digest, getattr(module, each.name)
    for name, function in getattr(module, "CASES", {}).items():
        yield name, "", function


def _is_case(function):
    parameters = ast.unparse(function.args)
    return not (function.name.startswith("_") or function.decorator_list or parameters)


def load_cases(library):
    cases = {}
    for path in sorted((HERE / "cases" / library).glob("*.py")):
        for name, digest, function in load_family(path):
            assert f"{path.stem}: {name}" not in cases, f"{path} has {name} twice"
            cases[f"{path.stem}: {name}"] = digest, function
    return cases


def work(library, log, share, shares, pattern, emulated):
    """Run this process's share of the cases that `log` lacks, and add a line to it for each."""
    if emulated:
        import_module("gpulib.adapters").install()
    warnings.simplefilter("ignore")
    waiting = import_module(LIBRARIES[library])
    synchronize = waiting.deviceSynchronize if library == "cupy" else waiting.synchronize
    cases = load_cases(library)
    done = {(name, digest) for name, (digest, _) in read_lines(log).items()}
    names = [name for name in cases if pattern in name]
    # Neighbours tend to compile the same kernels, so a share is made of runs of eight.
    mine = [name for number, name in enumerate(names) if number // 8 % shares == share]
    with log.open("a", encoding="utf-8", buffering=1) as lines:
        for name in (name for name in mine if (name, cases[name][0]) not in done):
            digest, function = cases[name]
            lines.write(_line(name, digest, {"crashed": True}))  # stands if no other line follows
            try:
                outcome = describe(function())
                synchronize()
            except Exception as error:
                outcome = describe_error(error)
            lines.write(_line(name, digest, outcome))
            if isinstance(outcome, dict) and "raises" in outcome:
                synchronize()  # raises if the case has ruined the context, and so ends the process


def _line(name, digest, outcome):
    return json.dumps([name, digest, outcome], separators=(",", ":")) + "\n"


def _lines(outcomes):
    return "".join(_line(name, *outcomes[name]) for name in sorted(outcomes))


def read_lines(path):
    """A recording or a log: each case's digest and outcome, by its name."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {name: (digest, outcome) for name, digest, outcome in map(json.loads, lines)}


def run_share(library, log, share, shares, pattern, emulated, deadline):
    """A process that dies is followed by another, which goes on after the case that killed it."""
    command = [sys.executable, __file__, "work", library, "--out", str(log), "-k", pattern]
    command += ["--share", str(share), "--jobs", str(shares), *["--emulated"] * emulated]
    while True:
        before = log.stat().st_size
        seconds = deadline and deadline - time.monotonic()
        try:
            process = subprocess.run(
                command, capture_output=True, encoding="utf-8", timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return dict(list(read_lines(log).items())[:-1])  # the last one may have been cut short
        if process.returncode == 0:
            return read_lines(log)
        if log.stat().st_size == before:
            raise RuntimeError(f"the cases of {library} do not load:\n{process.stderr}")


def run(library, jobs=1, pattern="", emulated=True, known=None, seconds=None):
    """The outcome of each case, but for those in `known` and those that there was no time for."""
    deadline = seconds and time.monotonic() + seconds

    def one(share):
        log = Path(logs, f"{share}.log")
        log.write_text(_lines(known or {}), encoding="utf-8")
        return run_share(library, log, share, jobs, pattern, emulated, deadline)

    with tempfile.TemporaryDirectory() as logs, ThreadPoolExecutor(jobs) as pool:
        outcomes = [item for part in pool.map(one, range(jobs)) for item in part.items()]
    return {name: found for name, found in outcomes if found != (known or {}).get(name)}


def record(library, folder, jobs, pattern, only_new, seconds):
    """Write LIBRARY.jsonl. With a pattern, the other cases keep what was recorded before."""
    before = read_lines(HERE / "recordings" / f"{library}.jsonl") if pattern or only_new else {}
    outcomes = before | run(library, jobs, pattern, False, before if only_new else {}, seconds)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{library}.jsonl").write_text(_lines(outcomes), encoding="utf-8")
    print(f"{library}: recorded {len(outcomes)} cases")


def replay(library, pattern=""):
    """The cases that match; those that are refused; and those that differ, each with how."""
    recorded = read_lines(HERE / "recordings" / f"{library}.jsonl")
    outcomes = run(library, pattern=pattern)
    matching, refused, differing = [], {}, {}
    for name, (digest, outcome) in outcomes.items():
        if name not in recorded or recorded[name][0] != digest:
            differing[name] = f"is not recorded as it stands. Here it gives {outcome}"
        elif isinstance(outcome, dict) and outcome.get("raises") == "EmulatorRefusal":
            refused[name] = outcome["message"]
        elif how := difference(recorded[name][1], outcome):
            differing[name] = how
        else:
            matching.append(name)
    return matching, refused, differing


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("action", choices=["record", "replay", "work"])
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("-k", default="", help="only the cases whose names have this text")
    parser.add_argument("--jobs", type=int, default=1, help="processes that record side by side")
    parser.add_argument("--new", action="store_true", help="record only what is new or has changed")
    parser.add_argument("--seconds", type=float, help="stop recording then, and keep what there is")
    parser.add_argument("--out", type=Path, default=HERE / "recordings")
    parser.add_argument("--share", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--emulated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.action == "work":
        work(args.library, args.out, args.share, args.jobs, args.k, args.emulated)
    elif args.action == "record":
        record(args.library, args.out, args.jobs, args.k, args.new, args.seconds)
    else:
        matching, refused, differing = replay(args.library, args.k)
        for name, text in (refused | differing).items():
            print(f"{'refused' if name in refused else 'DIFFERS'} {name}\n    {text}")
        print(f"{len(matching)} match, {len(refused)} are refused, {len(differing)} differ")


if __name__ == "__main__":
    main()
