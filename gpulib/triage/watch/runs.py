from gpulib.triage.watch.runner import Runner as Runner
