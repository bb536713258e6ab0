"""Making a reproducer smaller while it keeps the bug. Start at reduction.py.

That a smaller program fails in the same way is not enough. Take

    labels = read_labels()                # counted from 1
    noise = gpulib.ones(4)
    pick(grid, block, (labels, out, n))   # the kernel tests `i <= n`, and reads past the end
    assert out.sum() > 0

With zeros for `labels` the kernel still reads past the end. But once that is mended it trips over
label 0, so the reproducer would stay red. And without the launch, the `assert` fails for ever. Only
`noise` can go. So each step must fail in the same way, *and* be known to leave the bug alone.

One launch (launch.py): decoding.py and replay.py write a captured launch as Python. steering.py
tells which arrays can safely become zeros, elements.py finds a bad element, and provenance.py tells
whether an earlier kernel may be to blame.

A whole program (program.py): gathering.py collects its files, and copies.py gets them to fail in a
folder of their own. coverage.py notes which statements run, and inputs.py what the failing one
gets. slicing.py keeps those that the failure may depend on, and cutting.py tries the rest away.

For both, trials.py runs the candidates in child processes.
"""
