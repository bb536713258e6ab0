"""Cutting a program down while it keeps the same fault at the same statement."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from pysource_minimize import CouldNotMinimize, minimize

from gpulib.faults import Fault, GpulibError
from gpulib.triage.capture import FILE, LIMIT
from gpulib.triage.files import REFUSAL
from gpulib.triage.gathering import gather
from gpulib.triage.investigation import Finding
from gpulib.triage.reproducer import Reproducer, keywords, literal, quote
from gpulib.triage.runs import Runner
from gpulib.triage.script import run_files
from gpulib.triage.statements import MARK, Cuts, Outline, Texts, shown, size
from gpulib.triage.subject import Run
from gpulib.triage.trials import Trials

_SHORT = 10  # lines; below this, simpler expressions are not worth their strangeness


class ProgramShrinker:
    """`reproducer` is always the best so far."""

    def __init__(self, finding: Finding, fault: Fault, trials: Trials) -> None:
        self.plan, self.fault, self.trials = finding.plan, fault, trials
        self.preload, self.seconds = finding.run.libraries, finding.run.seconds
        self.texts, self.data, self.args = gather(finding.plan.program, finding.run, fault)
        self.verified, self.run = False, Run()
        self._failed: set[tuple[str, ...]] = set()

    def verify(self) -> bool:
        """Whether the program still faults in a folder of its own."""
        if self.fault.kind == "timeout":
            return False
        self.trials.say("running a copy of it in an empty folder")
        while True:
            limit = 10 * self.seconds + 30  # tracing lines is slow
            self.run = self._run(self.trials.runner, self.texts, limit, note_lines=True)
            self.verified = self._is_the_fault(self.run.fault, self.texts)
            if self.verified or not (texts := self._without_refused(self.run.fault)):
                return self.verified
            self.texts = texts

    def shrink(self) -> None:
        self.trials.show(f"{size(self.texts)} lines")
        self.trials.widen(lambda runner: bool(self._test(runner, self.texts)))
        outline = Outline(self.texts)
        idle = outline.never_run(self._lines_run())
        self._take(iter([outline.without(idle | outline.unused(idle)), outline.without(idle)]))
        while self._cut_statements() or self._take(self._simpler_expressions()):
            pass
        self._drop_files()

    def conclude(self) -> None:
        """Leave out the data that the best program no longer opens."""
        self.data = {name: data for name, data in self.data.items() if self._opens(name)}

    @property
    def reproducer(self) -> Reproducer:
        entries = "".join(f"{quote(n)}: {literal(shown(t).text)}, " for n, t in self.texts.items())
        files = f"files = {{{entries.removesuffix(', ')}}}"
        data = f' | gpulib.load_capture("{FILE}")' if self.data else ""
        args = f", [{', '.join(map(quote, self.args))}]" if self.args else ""
        usual = 3 * (self.run if self.verified else self).seconds
        timeout = self.plan.timeout if self.fault.kind == "timeout" else ceil(usual / 60) * 60
        options = keywords(
            guard=self.plan.guard,
            backend=self.plan.backend if self.fault.kernel or self.fault.code else None,
            blocking=None if self.plan.blocking or not self.fault.code else False,
            timeout=None if timeout == 60 else timeout,
        )
        run = f"outcome = gpulib.run_script(files{data}{args}{options})"
        notes = []
        if not self.verified:
            notes.append(
                "The program is whole, and has not been seen to fail from this notebook. It may "
                f"need files that are not here: at most {LIMIT >> 20} MiB are captured."
            )
        data_files = {name: np.frombuffer(data, "u1") for name, data in self.data.items()}
        faults = {self.plan.backend: self.fault}
        return Reproducer("program", "import gpulib", (files, run), faults, data_files, notes)

    def _cut_statements(self) -> bool:
        """Try each cut once. Those that work side by side are then tried together."""
        outline, before = Outline(self.texts), self.texts
        made: Cuts = frozenset()
        waiting = deque([outline.unused(), *outline.single_cuts()])
        while batch := self._next_batch(outline, made, waiting):
            runs = self.trials.each(self._test, [texts for _, texts in batch])
            good = [(cuts, found) for (cuts, _), found in zip(batch, runs, strict=True) if found]
            if batch[0][0] not in dict(good) and 1 < len(group := list(batch[0][0])) < 8:
                waiting.extendleft(frozenset([cut]) for cut in group)
            if good:
                cuts, found = min(good, key=lambda pair: size(pair[1][0]))
                made |= cuts
                self._accept(*found)
                others = frozenset().union(*(cuts for cuts, _ in good)) - made
                waiting.extendleft([outline.unused(made), others])
        return self.texts is not before

    def _next_batch(
        self, outline: Outline, made: Cuts, waiting: deque[Cuts]
    ) -> list[tuple[Cuts, Texts]]:
        batch: list[tuple[Cuts, Texts]] = []
        while waiting and len(batch) < self.trials.lanes:
            self.trials.check_time()
            cuts = waiting.popleft()
            texts = outline.without(made | cuts)
            if texts and self._is_new(texts) and all(texts != other for _, other in batch):
                batch.append((cuts, texts))
        return batch

    def _simpler_expressions(self) -> Iterator[Texts]:
        """pysource-minimize's edits that save lines, as `y = f(x)` to `y = x` does by losing `f`.

        A trial takes seconds and it proposes thousands, so it is never told that one worked.
        """
        if size(self.texts) <= _SHORT:
            return
        known, found = Outline(self.texts).undefined(), {}
        at_fault = _statement_at_fault(self.texts)

        def consider(text: str) -> bool:
            self.trials.check_time()
            texts = self.texts | {file: text}
            if _statement_at_fault(texts) == at_fault and "unique_name_" not in text:
                outline = Outline(texts)
                tidy = outline.undefined() <= known and outline.without(outline.unused())
                if tidy and self._is_new(tidy):
                    found[tuple(tidy.values())] = tidy
            return text == self.texts[file]

        for file, text in self.texts.items():  # noqa: B007
            with suppress(CouldNotMinimize):
                minimize(text, consider, retries=0)
        yield from sorted(found.values(), key=size)

    def _drop_files(self) -> None:
        main, *modules = self.texts
        emptied = {name: self.texts[name] for name in [main, *modules] if self.texts[name]}
        if main in emptied and len(emptied) < len(self.texts):
            self._take(iter([emptied]), even_if_as_long=True)
        if self.args:
            args, self.args = self.args, ()
            try:
                args = () if self._take(iter([self.texts]), even_if_as_long=True) else args
            finally:
                self.args = args

    def _is_new(self, texts: Texts) -> bool:
        return size(texts) < size(self.texts) and tuple(texts.values()) not in self._failed

    def _take(self, candidates: Iterator[Texts | None], even_if_as_long: bool = False) -> bool:
        worth = (t for t in candidates if t and (even_if_as_long or self._is_new(t)))
        if found := self.trials.first(self._test, worth):
            self._accept(*found)
        return found is not None

    def _accept(self, texts: Texts, run: Run) -> None:
        self.texts, self.run = texts, run
        self.trials.show(f"{size(texts)} lines")

    def _test(self, runner: Runner, texts: Texts) -> tuple[Texts, Run] | None:
        run = self._run(runner, texts, self.trials.limit(self.run.seconds))
        if self._is_the_fault(run.fault, texts):
            return texts, run
        self._failed.add(tuple(texts.values()))
        return None

    def _run(self, runner: Runner, texts: Texts, timeout: float, note_lines: bool = False) -> Run:
        files: dict[str, Any] = {name: shown(text).text for name, text in texts.items()} | self.data
        plan = {name: getattr(self.plan, name) for name in ("backend", "guard", "blocking")}
        notes = {"note_lines": note_lines, "note_files": bool(self.data)}
        options = {"timeout": timeout, "preload": self.preload, **plan, **notes}
        return run_files(runner, files, self.args, **options)

    def _is_the_fault(self, seen: Fault | None, texts: Texts) -> bool:
        if not seen or _signature(seen) != _signature(self.fault):
            return False
        line, marked = seen.python_line, [name for name in texts if MARK in texts[name]]
        if not marked:
            return True
        return bool(
            line and line.file in marked and line.number in shown(texts[line.file]).at_fault
        )

    def _opens(self, name: str) -> bool:
        return not (self.verified and self.run.ended) or name in self.run.files

    def _lines_run(self) -> set[tuple[str, int]]:
        """The lines that ran, numbered as in `texts`."""
        return {(f, origin) for f, n in self.run.lines if (origin := self._origin(f, n))}

    def _origin(self, file: str, number: int) -> int | None:
        return shown(self.texts[file]).origins.get(number) if file in self.texts else None

    def _without_refused(self, seen: Fault | None) -> Texts | None:
        """The program without a statement that was kept from changing a file."""
        if not seen or not seen.python_line or REFUSAL not in seen.message:
            return None
        file, outline = seen.python_line.file, Outline(self.texts)
        place = file, self._origin(file, seen.python_line.number)
        cuts = [(s, "drop") for s in outline.statements if (s.file, s.node.lineno) == place]
        return outline.without(frozenset(cuts)) if cuts else None


def _statement_at_fault(texts: Texts) -> list[str]:
    return [line for text in texts.values() for line in re.findall(rf"{MARK}\n+ *(.*)", text)]


def _signature(fault: Fault) -> tuple[object, ...]:
    """Sizes and paths in a message may change as the program does."""
    words = fault.message.partition("\n")[0] if fault.kind in ("exception", "crash") else ""
    line = fault.cuda_line and fault.cuda_line.number
    return fault.kind, fault.kernel, line, re.sub(r"\S*[\d/]\S*", "", words)
