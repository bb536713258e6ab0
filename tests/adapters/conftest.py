collect_ignore = ["suites"]  # other projects' tests, which `test_suites.py` runs as their users do
