"""Cutting away as many statements as a test allows."""

from collections import deque
from collections.abc import Callable, Iterable

from gpulib.triage.shrink.dependence import Protection, everything_connected, unused
from gpulib.triage.shrink.outline import Outline, Rendered, Statement

Cut = frozenset[Statement]
CutTest = Callable[[list[Rendered]], list[bool]]


def cut_unconnected(
    outline: Outline,
    path: list[Statement],
    launches: list[Statement],
    test: CutTest,
    lanes: int,
    accept: Callable[[Rendered], None],
) -> None:
    """Cut what the failure cannot depend on. `accept` gets each result that holds the bug.

    A free statement that the trials cannot do without reaches the failure in a way that reading
    did not show, as a test does that a runner calls. All that is connected to it may then matter
    too. So a cut counts only if nothing in it is connected to anything that is left.
    """
    kept: set[Statement] = set()
    accepted: Cut = frozenset()

    def on_progress() -> None:
        nonlocal accepted
        left = set(outline.statements) - cutter.gone
        connected = protection.protected
        if not left <= connected:
            connected = everything_connected(outline, path, launches, left).protected
        if not cutter.gone & connected:
            accepted = cutter.gone
            accept(cutter.best)

    while True:
        protection = everything_connected(outline, path, launches, kept)
        cutter = Cutter(outline, protection, test, lanes)
        cutter.gone = accepted
        cutter.cut_whole_statements(on_progress)
        left = set(outline.statements) - cutter.gone
        if cutter.gone == accepted or left <= kept:
            return
        kept |= left


class Cutter:
    """Delta debugging over statements. `gone` is the best cut so far, at any moment.

    `test` says of each of several programs whether it still has the bug. It gets up to `lanes` at
    once. A group of statements that cannot go is halved, and groups that can go singly are then
    tried together. With statements 1 to 4, of which the bug needs 3:

        {1, 2, 3, 4} fails;  {3, 4} fails;  {4} passes;  {3} fails;  {1, 2} passes.
    """

    def __init__(
        self,
        outline: Outline,
        protection: Protection,
        test: CutTest,
        lanes: int = 1,
    ) -> None:
        self._outline, self._protection, self._test, self._lanes = outline, protection, test, lanes
        self.gone: Cut = frozenset()
        self._failed: set[Cut] = set()
        self._needed: set[Statement] = set()  # tried alone in this round, in vain

    @property
    def best(self) -> Rendered:
        return self._render(self.gone)

    def cut_whole_statements(self, on_progress: Callable[[], None]) -> None:
        """Try each statement that is not protected, but nothing inside one that has to stay."""
        protected = self._protection.protected
        free = [each for each in self._free() if not each.parent or each.parent in protected]
        self._search([frozenset(free)], on_progress, sweep=False)

    def cut_anywhere(self, on_progress: Callable[[], None]) -> None:
        """Try each statement that is not protected, until a whole round gains nothing."""
        while True:
            before = self.gone
            self._needed.clear()
            # A large statement saves the most, and a late one frees those that it read from.
            order = sorted(reversed(self._free()), key=lambda each: -len(each.lines))
            singles = [frozenset([statement]) for statement in order]
            self._search([self._unused(), *singles], on_progress, sweep=True)
            if self.gone == before:
                return

    def _search(self, groups: Iterable[Cut], on_progress: Callable[[], None], sweep: bool) -> None:
        """With `sweep`, each gain is followed by a try at what it has left unused."""
        waiting = deque(groups)
        while waiting:
            batch = self._next_batch(waiting)
            results = self._test([self._render(cut) for cut in batch.values()])
            passed = []
            for (group, cut), has_bug in zip(batch.items(), results, strict=True):
                if has_bug:
                    passed.append(group)
                else:
                    self._failed.add(cut)
                    self._retry_in_halves(group, waiting)
            if passed:
                self.gone = max((batch[group] for group in passed), key=len)
                on_progress()
                if sweep:
                    waiting.appendleft(self._unused())
                waiting.appendleft(frozenset().union(*passed))

    def _next_batch(self, waiting: deque[Cut]) -> dict[Cut, Cut]:
        """The next groups that are worth a trial, each with all that would then be gone."""
        batch: dict[Cut, Cut] = {}
        while waiting and len(batch) < self._lanes:
            group = waiting.popleft() - self.gone - self._needed
            if not group:
                continue
            cut = self._outline.with_consequences(self.gone | group)
            if cut & self._protection.protected or cut in self._failed:
                self._retry_in_halves(group, waiting)
            elif cut not in batch.values():
                batch[group] = cut
        return batch

    def _retry_in_halves(self, group: Cut, waiting: deque[Cut]) -> None:
        if len(group) == 1:
            self._needed |= group
            return
        ordered = [each for each in self._outline.statements if each in group]
        middle = len(ordered) // 2
        waiting.extendleft([frozenset(ordered[:middle]), frozenset(ordered[middle:])])

    def _free(self) -> list[Statement]:
        taken = self.gone | self._protection.protected
        return [each for each in self._outline.statements if each not in taken]

    def _unused(self) -> Cut:
        kept = self._needed | self._protection.protected
        return frozenset(unused(self._outline, self.gone, kept))

    def _render(self, cut: Cut) -> Rendered:
        """Once anything has gone, the code that never ran can no longer be trusted."""
        stop = self._protection.stop
        if stop and cut:
            cut = cut | {stop, *stop.descendants()}
        return self._outline.render(cut, stop)
