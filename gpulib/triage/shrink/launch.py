"""Replaying a captured launch, and making it smaller where that cannot change its bug."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from gpulib.capture.stored import FILE, LIMIT, pack_capture
from gpulib.emulator.gpus import chosen_gpu
from gpulib.faults import Dim3, Fault
from gpulib.runtime.driver import card_capability
from gpulib.runtime.kernel import Kernel
from gpulib.triage.finding import Finding
from gpulib.triage.report.reproducer import Reproducer, chosen, keywords
from gpulib.triage.shrink import elements, provenance
from gpulib.triage.shrink.decoding import replay_of, signature_of
from gpulib.triage.shrink.replay import CapturedArray, Replay
from gpulib.triage.shrink.trials import Trials
from gpulib.watch.entries import Captured, Run

_REPLAY_LIMIT = 30  # seconds
_EMULATED_BYTES = 1 << 30
_NEAR = 4096  # bytes from an array, within which an access counts as a near miss
_WARP_SIZE = 32


class LaunchShrinker:
    """`reproducer` is always the best so far. Making one raises if the kernel does not compile."""

    def __init__(
        self,
        finding: Finding,
        kernel: Kernel,
        run: Run,
        captured: Captured,
        trials: Trials,
        library: str,
    ) -> None:
        """`run` is the one that has `captured`. `library` is the program's: gpulib or cupy."""
        assert finding.fault
        self._finding, self._trials, self._library = finding, trials, library
        fault = self._fault = finding.fault
        self._journal, self._captured = run, captured
        self._arch = _arch(finding.options.backend)
        signature = signature_of(kernel, self._arch)
        self._uses_grid_size = signature.flow.uses_grid_size
        options, checks = finding.options, replace(finding.options.checks, nan=fault.kind == "nan")
        self._how = replace(options, guard=options.guard or "end", blocking=True, checks=checks)
        self._timeout = min(_REPLAY_LIMIT, options.timeout or _REPLAY_LIMIT)
        self._seconds = 0.0
        self._backend = "cpu"  # on which the trials run
        self._faults: dict[str, Fault] = {}  # what `best` gives, by back end
        self.best = replay_of(kernel, captured.sample.launch, signature)
        is_numeric = fault.kind in ("nan", "precision")  # any value may decide these
        for array in self.best.arrays if is_numeric or fault.kind == "uninitialized_read" else ():
            # The reproducer must not be the one that leaves memory unwritten, or full of NaN.
            self.best = self.best.changed(array, written=None, steers=array.steers or is_numeric)
        self._whole, self._whole_faults = self.best, self._faults

    def verify(self) -> bool:
        """Whether the launch faults in the same way without the rest of the program."""
        self._trials.say("replaying the launch alone")
        self._replay_on("cpu")
        if self._is_on_gpu:
            self._replay_on("cuda")
            if "cuda" not in self._faults and self._how.guard == "end":
                self._how = replace(self._how, guard="start")
                self._replay_on("cuda")
        showing = [name for name, seen in self._faults.items() if self._is_the_fault(seen)]
        self._backend = showing[0] if showing else "cpu"
        return bool(showing)

    def why_not_alone(self) -> str | None:
        """Why the bug may lie outside this launch, so that the reproducer must hold more."""
        if self._finding.may_be_harmless:
            return "the program's failure may not come from this NaN"
        if self._fault.kind == "deadlock" and self._uses_grid_size:
            return "the cure may be another grid, which the program chooses"
        if not self._captured.sample.launch.is_whole and self.best.steering:
            return f"the launch's arrays pass a capture's {LIMIT >> 20} MiB"
        if reused := self._trials.files.taken_over(self._journal):  # it skipped what made that
            return f"its data may come from `{reused[0]}`, which the program itself wrote"
        evidence = self._journal, self._captured, self.best, self._arch
        return provenance.earlier_maker(*evidence, self._depends_on_data)

    def find_bad_elements(self) -> None:
        """Tell the user of an element that is enough for the fault, and show it in the code."""
        for array in self.best.steering:
            if self._fault.kind != "timeout" and not array.is_empty:
                self._examine(array)

    def shrink(self) -> None:
        """Trials run on the emulator if it shows the fault. The other back end has its say last."""
        if self._fault.kind == "timeout":
            return
        # A kernel that reads the grid's size may do something else in a smaller one.
        needs_grid = self._uses_grid_size or self._may_hide_a_wider_race()
        while not needs_grid and self._take(self._smaller_grids()):
            pass
        if idle := [each for each in self.best.arrays if not each.steers and each.pattern[1].size]:
            self._take([self.best.filled(idle, 0)])
        self.find_bad_elements()

    def conclude(self) -> None:
        """Replay the result on the other back end. If that has lost the fault, undo the cuts."""
        if self._faults is not self._whole_faults and self._is_on_gpu:
            self._replay_on("cpu" if self._backend == "cuda" else "cuda")
            if self._whole_faults.keys() - self._faults.keys():
                self.best, self._faults = self._whole, self._whole_faults

    @property
    def reproducer(self) -> Reproducer:
        listing = self.best.listing()
        only = next(iter(self._faults)) if len(self._faults) == 1 else None
        options = keywords(
            guard=None if only == "cpu" else self._how.guard,
            backend=only,
            **chosen(self._how.checks),
            timeout=self._timeout if self._fault.kind == "timeout" else None,
        )
        function = "\n    ".join(["def launch():", *listing.launch])
        run = [listing.loading, function, f"outcome = gpulib.isolate(launch{options})"]
        cells = listing.kernel, "\n\n\n".join(filter(None, run))
        notes = []
        if not self._captured.sample.launch.is_whole:
            notes.append(f"Zeros stand for the arrays that pass a capture's {LIMIT >> 20} MiB.")
        standalone = self.best.script(self._library, finds_nan=self._how.checks.nan)
        shows = _in_programs_terms(self._faults.get(self._backend), self._fault)
        return Reproducer(
            "launch", listing.imports, cells, standalone, self._faults, shows, self.best.data, notes
        )

    @property
    def _is_on_gpu(self) -> bool:
        """Whether a GPU raised the fault, and not one of the emulator's checks."""
        by_gpu = self._fault.code is not None or self._fault.kind == "timeout"
        return self._finding.options.backend == "cuda" and by_gpu

    def _may_hide_a_wider_race(self) -> bool:
        """Only the first race is reported. With fewer blocks, a cure for it alone might pass."""
        seen = self._faults[self._backend]
        shared = " ".join(re.findall(r"__shared__([^;]*)", self.best.kernel.code))
        widest = "warps" if seen.argument in re.findall(r"\w+", shared) else "blocks"
        return _racers(seen, self.best.block) not in (None, "blocks", widest)

    def _depends_on_data(self) -> bool:
        """It does not if the same thread misses by the same bytes, with all zeros and all ones."""
        seen = self._faults[self._backend]
        constant = (self.best.filled(self.best.steering, value) for value in (0, 1))
        others = (self._run(replay, self._backend) for replay in constant)
        return not (seen.access and all(each and _place(each) == _place(seen) for each in others))

    def _examine(self, array: CapturedArray) -> None:
        def faults(values: np.ndarray) -> bool:
            return bool(self._test(self.best.changed(array, values=values)))

        stretch = elements.needed_stretch(array.values, faults)
        if stretch is None:
            return
        if len(stretch.indices) == 1:
            (index,) = stretch.indices
            writers = provenance.writers_before(self._journal, self._captured)
            note = elements.about_element(array, index, self._captured.sample.step)
            self._finding.notes.append(note + elements.about_writer(array, index, writers))
            self.best = self.best.changed(array, bad=index)
        if self._backend == "cpu" and stretch.filler == 0 and len(stretch.indices) > 1:
            self._zero_unused(array, stretch.indices)

    def _zero_unused(self, array: CapturedArray, needed: range) -> None:
        """Zeros can stand for the rest of an array if no thread uses it, with the fault or without.

        The emulator tells: the rest is left unwritten, which any use of it would report.
        """
        zeros = np.zeros_like(array.values)
        with_fault = self.best.changed(array, written=needed)
        without = self.best.changed(array, written=needed, values=zeros)
        if needed == range(zeros.size) or not self._test(with_fault):
            return
        if self._run(without, "cpu", in_budget=True) is None:
            values = elements.within(array.values, needed, 0)
            self._take([self.best.changed(array, values=values)])

    def _is_the_fault(self, seen: Fault) -> bool:
        """A GPU knows no CUDA line, except an assertion's."""
        line, known = seen.cuda_line, self._fault.cuda_line
        if self._is_on_gpu or self._fault.kind == "timeout" or not (line and known):
            return seen.kind == self._fault.kind
        # Inlined headers move the lines, and an adapter quotes the Python around a line.
        return seen.kind == self._fault.kind and (line.text in known.text or line == known)

    def _replay_on(self, backend: str) -> None:
        if backend == "cpu" and sum(a.values.nbytes for a in self.best.arrays) > _EMULATED_BYTES:
            return
        seen = self._run(self.best, backend)
        if seen and seen.kernel and (seen.kind == self._fault.kind or seen.kind != "timeout"):
            self._faults[backend] = seen

    def _run(self, replay: Replay, backend: str, in_budget: bool = False) -> Fault | None:
        listing = replay.listing()
        text = "\n".join([listing.imports, listing.kernel, listing.loading, *listing.launch])
        files: dict[str, str | bytes] = {"replay.py": text}
        if data := replay.data:
            files[FILE] = pack_capture(data)
        preload = ("elftools.dwarf.dwarfinfo", "cupy") if backend == "cuda" else ()
        how = replace(self._how, backend=backend, preload=preload)
        if in_budget:
            run = self._trials.run_in_budget(files, how, self._seconds)
        else:
            run = self._trials.run(files, how, self._timeout)
        self._seconds = self._seconds or run.exit.seconds
        return Fault("exception", str(run.problem)) if run.problem else run.fault

    def _test(self, replay: Replay) -> tuple[Replay, Fault] | None:
        seen = self._run(replay, self._backend, in_budget=True)
        wanted = self._faults[self._backend]
        if seen and _signature(seen, replay.block) == _signature(wanted, replay.block):
            return replay, seen
        return None

    def _take(self, candidates: Iterable[Replay]) -> bool:
        """Make the first of them that has the fault the best so far."""
        if not (found := next(filter(None, map(self._test, candidates)), None)):
            return False
        self.best, fault = found
        self._faults = {self._backend: fault}
        stored = sum(values.nbytes for values in self.best.data.values())
        self._trials.show(f"a grid of {prod(self.best.grid):,}, and {stored:,} bytes of data")
        return True

    def _smaller_grids(self) -> Iterator[Replay]:
        x, y, z = self.best.grid
        fault = self._faults[self._backend]
        grids = [(1, 1, 1)]
        if blocks := [block for block in (fault.block, fault.other_block) if block]:
            last_x, last_y, last_z = (max(axis) for axis in zip(*blocks, strict=True))
            grids.append((last_x + 1, last_y + 1, last_z + 1))
        grids += [((x + 1) // 2, y, z), (x, (y + 1) // 2, z), (x, y, (z + 1) // 2)]
        best = replace(self.best, real_grid=self._whole.grid)
        return (replace(best, grid=g) for g in dict.fromkeys(grids) if g != (x, y, z))


def _place(fault: Fault) -> tuple[object, ...]:
    return fault.cuda_line, fault.block, fault.thread, fault.argument, fault.access


def _signature(fault: Fault, block_size: Dim3) -> tuple[object, ...]:
    """An access just outside its array is another bug than one far away, or on its other side."""
    access, side = fault.access, None
    if access and access.offsets:
        offset = access.offsets[0]
        side = offset < 0, -_NEAR <= offset < access.buffer_size + _NEAR
    lines = fault.cuda_line, fault.other_line
    return fault.kind, fault.kernel, lines, fault.argument, side, _racers(fault, block_size)


def _racers(fault: Fault, block_size: Dim3) -> str | None:
    """What a race is between. A cure for one kind, such as a barrier, is none for a wider one."""
    if not (fault.thread and fault.other_thread):
        return None
    if fault.block != fault.other_block:
        return "blocks"
    width, height, _ = block_size
    threads = fault.thread, fault.other_thread
    warps = {(x + width * (y + height * z)) // _WARP_SIZE for x, y, z in threads}
    return "warps" if len(warps) > 1 else "lanes"


def _in_programs_terms(seen: Fault | None, found: Fault) -> Fault:
    """The replay's fault, whose threads may be others than `found` has, at the program's lines."""
    if not (seen and seen.cuda_line and found.cuda_line and seen.kind == found.kind):
        return found
    pairs = (seen.other_line, found.other_line), (seen.cuda_line, found.cuda_line)
    numbers = {str(new.number): str(old.number) for new, old in pairs if new and old}
    return replace(
        found,
        message=re.sub(r"(?<=\bline )\d+", lambda n: numbers.get(n[0], n[0]), seen.message),
        block=seen.block,
        thread=seen.thread,
        other_block=seen.other_block,
        other_thread=seen.other_thread,
        access=seen.access,
        variables=seen.variables,
    )


def _arch(backend: str) -> str:
    return chosen_gpu().arch if backend == "cpu" else f"compute_{card_capability()}"
