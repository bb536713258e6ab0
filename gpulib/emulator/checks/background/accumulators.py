"""Finds a read of a `wgmma`'s sums before the wait for it.

The code tells which reads may be too early: it is followed forwards from each product, counting
the commits since, until a wait covers it. At such a read, the warp's queue tells whether it is.
"""

from gpulib.emulator.checks.background.clocks import KNOWN, Clocks
from gpulib.emulator.group import Group
from gpulib.emulator.naming import name_line
from gpulib.emulator.observer import Check, check
from gpulib.emulator.program import Program, remembered
from gpulib.emulator.ptx.parse import Instruction, integer, names_in
from gpulib.emulator.run import KernelRun

OLDEST = 8  # commits; no wait tells older groups apart

# The registers that hold each product's sums, by that product and the commits since.
Pending = dict[tuple[Instruction, int], frozenset[str]]


def _after(program: Program, instruction: Instruction, pending: Pending) -> Pending:
    results, sources = program.effects[instruction]
    if instruction.name == "wgmma" and instruction.has("wait_group"):
        kept = integer(instruction.operands[0])
        return {(one, age): names for (one, age), names in pending.items() if age <= kept}
    after: Pending = {}
    for (product, age), names in pending.items():
        if instruction.name == "wgmma" and instruction.has("commit_group"):
            age = min(age + 1, OLDEST)
        elif instruction.name == "mov" and not names.isdisjoint(sources):  # ptxas drops such moves
            names = names.union(results)
        elif not names.isdisjoint(results):
            names = names.difference(results)
        after[product, age] = after[product, age] | names if (product, age) in after else names
    if instruction.has("mma_async"):
        after[instruction, 0] = after.get((instruction, 0), frozenset()).union(results)
    return {key: names for key, names in after.items() if names}


@remembered
def _early_reads(program: Program) -> dict[Instruction, set[Instruction]]:
    """Each instruction that may read sums too early, with the products that they are of."""
    found: dict[Instruction, set[Instruction]] = {}
    starts = [one for one in program.blocks if one.code and one.code[0].has("mma_async")]
    on_entry: dict[object, Pending] = {}
    while starts:
        block = starts.pop()
        pending = on_entry.get(block, {})
        for instruction in block.code:
            reads = program.effects[instruction].sources
            if instruction.has("mma_async"):  # it may add to sums that are under way
                reads = list(names_in(instruction.operands[1:-1]))
            for (product, _), names in pending.items():
                if instruction.name != "mov" and not names.isdisjoint(reads):
                    found.setdefault(instruction, set()).add(product)
            pending = _after(program, instruction, pending)
        for successor in block.successors:
            known = on_entry.setdefault(successor, {})
            news = {key: names & successor.live for key, names in pending.items()}
            news = {key: names for key, names in news.items() if names - known.get(key, set())}
            if news:
                known |= {key: names.union(known.get(key, ())) for key, names in news.items()}
                starts.append(successor)
    return found


@check
class Accumulators(Check):
    kinds = ("race",)

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        """A debug build keeps the sums in memory, and ptxas then waits for each product."""
        return run.kernel.has_background and not run.module.is_debug_build

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        # Triton leaves some waits to ptxas, and its user cannot add them.
        return not program.function.maps_tiles and instruction in _early_reads(program)

    def before_step(self, group: Group, instruction: Instruction) -> None:
        clocks = group.batch.state(Clocks)
        for warp in clocks.warps_with(group.lanes).tolist():
            row, number = divmod(warp, clocks.warps)
            if (queue := clocks.queues["wgmma"].get((row, 32 * number))) is None:
                continue
            ended = clocks.of_warps[warp, KNOWN, queue.agent]
            products = sorted(_early_reads(group.program)[instruction], key=lambda one: one.index)
            for product in (one for one in products if queue.started.get(one, 0) > ended):
                other_line = group.line(product)
                where = name_line(self.run, other_line, group.line(instruction))
                message = (
                    f"read a sum that the wgmma at {where} may still be writing. Commit its group, "
                    "and wait for that with wgmma.wait_group first"
                )
                group.report(
                    "race", message, instruction, (row, 32 * number), other_line=other_line
                )
