"""What triage learns from inside a run. Each probe stands beside the entries that it writes."""
