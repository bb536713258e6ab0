"""Cutting a program down while it keeps the same fault at the same statement."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import ceil
from typing import Any, TypeVar

import numpy as np
from pysource_minimize import CouldNotMinimize, minimize

from gpulib.faults import Fault
from gpulib.runtime.lines import Site
from gpulib.triage.capture import FILE, LIMIT
from gpulib.triage.investigation import Finding
from gpulib.triage.report.reproducer import Reproducer, keywords, literal, quote
from gpulib.triage.report.sharing import masker_for
from gpulib.triage.script import run_files
from gpulib.triage.shrink.constants import Place, instrumented, outermost, with_constants
from gpulib.triage.shrink.gathering import gather
from gpulib.triage.shrink.statements import (
    MARK,
    ON_THE_WAY,
    Cuts,
    Outline,
    Texts,
    marked,
    shown,
    size,
    tidy,
)
from gpulib.triage.shrink.trials import Trials
from gpulib.triage.watch.child import Run
from gpulib.triage.watch.files import REFUSAL
from gpulib.triage.watch.runs import Runner

_SHORT = 15  # lines; in a program this short, changed expressions would only be strange
Edit = TypeVar("Edit")


class ProgramShrinker:
    """`reproducer` is always the best so far."""

    def __init__(self, finding: Finding, fault: Fault, trials: Trials) -> None:
        self.plan, self.fault, self.trials = finding.plan, fault, trials
        self.preload, self.seconds = finding.run.libraries, finding.run.seconds
        self.texts, self.data, self.typed = gather(finding.plan.program, finding.run, fault)
        self.args = self.masked = tuple(map(masker_for(finding).in_prose, self.typed))
        self.verified, self.run = False, Run()
        self._failed: set[tuple[str, ...]] = set()

    def verify(self) -> bool:
        """Whether the program still faults in a folder of its own."""
        if self.fault.kind == "timeout":
            return False
        self.trials.say("running a copy of it in an empty folder")
        while True:
            self.run = self._run(self.trials.runner, self.texts, 3 * self.seconds + 30)
            self.verified = self._is_the_fault(self.run.fault, self.texts)
            if self.verified:
                return True
            if texts := self._without_refused(self.run.fault):
                self.texts = texts
            elif self.args != self.typed:
                self.args = self.typed
            else:
                self.args = self.masked
                return False

    def shrink(self) -> None:
        self.trials.show(f"{size(self.texts)} lines")
        stack = self._as_in_texts(self.run.stack)
        self.texts = {
            file: marked(text, [line for name, line in stack if name == file], ON_THE_WAY)
            for file, text in self.texts.items()
        }
        self.trials.widen(lambda runner: bool(self._test(runner, self.texts)))
        self._cut_unreached()
        if size(self.texts) > _SHORT and self.plan.blocking:
            self._use_constants()
            self._cut_unreached()
        while (
            self._cut_statements(tidy)
            or self._cut_statements(dict)
            or self._take(self._simpler_expressions())
        ):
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
        if self.args not in ((), self.masked):
            notes.append(
                "It fails only with its arguments as they were typed, so repro.ipynb holds them "
                "unmasked. Look at them before you share it."
            )
        data_files = {name: np.frombuffer(data, "u1") for name, data in self.data.items()}
        faults = {self.plan.backend: self.fault}
        return Reproducer("program", "import gpulib", (files, run), faults, data_files, notes)

    def _cut_unreached(self) -> None:
        lines = self._as_in_texts(self._observe(self.texts, note_lines=True).lines)
        outline = Outline(self.texts)
        if lines and (reached := outline.without(outline.never_run(lines))):
            self._take([tidy(reached), reached])

    def _use_constants(self) -> None:
        texts = self.texts
        run = self._observe(
            {f: instrumented(f, text) for f, text in texts.items()}, note_values=True
        )
        # A backward pass needs the forward pass that it follows.
        backward = "backward" in "".join(_statement_at_fault(texts))
        values = {p: v for p, v in run.values.items() if not (backward and "requires_grad" in v)}

        def build(places: frozenset[Place]) -> Texts:
            chosen = {place: values[place] for place in places}
            return tidy({f: with_constants(f, text, chosen) for f, text in texts.items()})

        self._search([frozenset(outermost(values))], build)

    def _cut_statements(self, clean_up: Callable[[Texts], Texts]) -> bool:
        """Try each cut once, or until so much has gone that a fresh list of cuts is quicker."""
        outline, before = Outline(self.texts), size(self.texts)

        def build(cuts: Cuts) -> Texts | None:
            texts = outline.without(cuts)
            texts = texts and clean_up(texts)
            return texts if texts and size(texts) < size(self.texts) else None

        self._search([frozenset(), *outline.single_cuts()], build, enough=before * 2 // 3)
        return size(self.texts) < before

    def _search(
        self,
        groups: list[frozenset[Edit]],
        build: Callable[[frozenset[Edit]], Texts | None],
        enough: int = 0,
    ) -> None:
        """Make as many edits as the fault allows.

        Groups that work side by side are then tried together. A group that fails is halved.
        """
        waiting, made = deque(groups), frozenset[Edit]()
        while waiting and size(self.texts) > enough:
            batch: dict[frozenset[Edit], Texts] = {}
            while waiting and len(batch) < self.trials.lanes:
                self.trials.check_time()
                texts = build(made | (group := waiting.popleft()))
                if texts and _key(texts) in self._failed:
                    waiting.extendleft(_halves(group))
                elif texts and texts not in (self.texts, *batch.values()):
                    batch[group] = texts
            results = dict(zip(batch, self.trials.each(self._test, batch.values()), strict=True))
            good = {group: found for group, found in results.items() if found}
            waiting.extendleft(half for g in batch if g not in good for half in _halves(g))
            if good:
                best = min(good, key=lambda group: size(batch[group]))
                self._accept(*good.pop(best))
                made |= best
                waiting.extendleft([frozenset().union(*good)] if good else [])

    def _simpler_expressions(self) -> Iterator[Texts]:
        """pysource-minimize's edits that save lines, as `y = f(x)` to `y = x` does by losing `f`.

        A trial takes seconds and it proposes thousands, so it is never told that one worked.
        """
        if size(self.texts) <= _SHORT:
            return
        known, found = Outline(self.texts).undefined(), dict[tuple[str, ...], Texts]()
        at_fault = _statement_at_fault(self.texts)

        def consider(text: str) -> bool:
            self.trials.check_time()
            texts = self.texts | {file: text}
            if _statement_at_fault(texts) != at_fault or "unique_name_" in text:
                return False
            if Outline(texts).undefined() <= known and self._is_new(texts := tidy(texts)):
                found[_key(texts)] = texts
            return text == self.texts[file]

        for file, text in self.texts.items():  # noqa: B007
            with suppress(CouldNotMinimize):
                minimize(text, consider, retries=0)
        yield from sorted(found.values(), key=size)

    def _drop_files(self) -> None:
        main, *modules = self.texts
        emptied = {name: self.texts[name] for name in [main, *modules] if self.texts[name]}
        if main in emptied and len(emptied) < len(self.texts):
            self._take([emptied], even_if_as_long=True)
        if self.args:
            args, self.args = self.args, ()
            try:
                args = () if self._take([self.texts], even_if_as_long=True) else args
            finally:
                self.args = args

    def _is_new(self, texts: Texts) -> bool:
        return size(texts) < size(self.texts) and _key(texts) not in self._failed

    def _take(self, candidates: Iterable[Texts], even_if_as_long: bool = False) -> bool:
        worth = (t for t in candidates if even_if_as_long or self._is_new(t))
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
        self._failed.add(_key(texts))
        return None

    def _observe(self, texts: Texts, **notes: bool) -> Run:
        limit = self.trials.limit(3 * self.run.seconds)
        (run,) = self.trials.each(lambda runner, t: self._run(runner, t, limit, **notes), [texts])
        return run if self._is_the_fault(run.fault, texts) else Run()

    def _run(self, runner: Runner, texts: Texts, timeout: float, **notes: bool) -> Run:
        files: dict[str, Any] = {name: shown(text).text for name, text in texts.items()}
        plan = {name: getattr(self.plan, name) for name in ("backend", "guard", "blocking")}
        plan |= {"timeout": timeout, "preload": self.preload, "note_files": bool(self.data)}
        return run_files(runner, files | self.data, self.args, **plan, **notes)

    def _is_the_fault(self, seen: Fault | None, texts: Texts) -> bool:
        if not seen or _signature(seen) != _signature(self.fault):
            return False
        line, holding = seen.python_line, [name for name in texts if MARK in texts[name]]
        if not holding:
            return True
        return bool(
            line and line.file in holding and line.number in shown(texts[line.file]).at_fault
        )

    def _opens(self, name: str) -> bool:
        return not (self.verified and self.run.ended) or name in self.run.files

    def _as_in_texts(self, sites: Iterable[Site]) -> set[Site]:
        """Lines of a run, numbered as in `texts`."""
        origins = {file: shown(text).origins for file, text in self.texts.items()}
        return {(file, origins[file][n]) for file, n in sites if n in origins.get(file, ())}

    def _without_refused(self, seen: Fault | None) -> Texts | None:
        """The program without a statement that was kept from changing a file."""
        if not seen or not seen.python_line or REFUSAL not in seen.message:
            return None
        outline, line = Outline(self.texts), seen.python_line
        place = self._as_in_texts([(line.file, line.number)])
        cuts = [(s, "drop") for s in outline.statements if (s.file, s.node.lineno) in place]
        return outline.without(frozenset(cuts)) if cuts else None


def _key(texts: Texts) -> tuple[str, ...]:
    return tuple(texts.values())


def _halves(group: frozenset[Edit]) -> list[frozenset[Edit]]:
    edits = sorted(group, key=repr)
    middle = len(edits) // 2
    return [frozenset(edits[:middle]), frozenset(edits[middle:])] if middle else []


def _statement_at_fault(texts: Texts) -> list[str]:
    return [line for text in texts.values() for line in re.findall(rf"{MARK}\n+ *(.*)", text)]


def _signature(fault: Fault) -> tuple[object, ...]:
    """Sizes and paths in a message may change as the program does."""
    words = fault.message.partition("\n")[0] if fault.kind in ("exception", "crash") else ""
    line = fault.cuda_line and fault.cuda_line.number
    return fault.kind, fault.kernel, line, re.sub(r"\S*[\d/]\S*", "", words)
