from gpulib.cli import main

main()
