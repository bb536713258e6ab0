"""Delta debugging over the statements that lie outside the slice."""

from collections.abc import Callable, Iterator

from gpulib.triage.shrink.outline import Outline, Statement, Texts
from gpulib.triage.shrink.slicing import Slicer


def smaller_programs(
    outline: Outline, slicer: Slicer, has_bug: Callable[[Texts], bool]
) -> Iterator[Texts]:
    """Programs that have the bug, each smaller than the last.

    The first trial is of the slice alone, and most often it is the last. If it fails, a statement
    reaches the failure in a way that reading did not show. A group that cannot go is then halved.
    With statements 1 to 4, of which the bug needs 3:

        {1, 2, 3, 4} cannot go;  {3, 4} cannot;  {4} goes;  {3} cannot;  {1, 2} goes.

    Whatever stays brings its own slice along, since all that it depends on may matter too.
    """
    everything, needed = set(outline.statements), slicer.slice()
    groups = [[each for each in outline.statements if each not in needed]]
    staying = set(groups[0])
    best: set[Statement] = set()
    failed: list[set[Statement]] = []
    while groups:
        group = groups.pop()
        cut = everything - slicer.slice(staying.difference(group))
        if cut == best:  # the group is still in the slice of others
            staying.difference_update(group)
        elif cut not in failed and has_bug(program := outline.render(cut)):
            staying.difference_update(group)
            best = cut
            yield program
        else:
            failed.append(cut)
            if middle := len(group) // 2:
                groups += [group[:middle], group[middle:]]
