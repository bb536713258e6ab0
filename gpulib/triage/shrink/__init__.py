"""Making a reproducer smaller while it keeps the bug. Start at reduction.py."""
