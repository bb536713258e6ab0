from emulator.conftest import emulator  # noqa: F401
