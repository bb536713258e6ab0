"""The notebooks that come with gpulib, and `gpulib lab`, which copies them out and opens them."""

import os
import sys
import sysconfig
from pathlib import Path

from gpulib.runtime.cache import write_whole

START = "00_start_here.ipynb"


def bundled_folder() -> Path:
    """Inside the package when it came from a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "notebooks"
    return installed if installed.is_dir() else package.parent / "notebooks"


def copy_out(folder: Path) -> list[Path]:
    """Copy the bundled files that `folder` lacks, and return them."""
    source, copied = bundled_folder(), []
    for path in sorted(source.rglob("*")):
        name = path.relative_to(source)
        wanted = path.is_file() and not any(part.startswith((".", "__")) for part in name.parts)
        if wanted and not os.path.lexists(folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(folder / name, path.read_bytes())
            copied.append(folder / name)
    return copied


def lab(folder: Path, options: list[str]) -> None:
    """Copy the notebooks out, and turn this process into JupyterLab."""
    if copied := copy_out(folder):
        print(f"Copied {len(copied)} files into {folder}, and replaced none.", flush=True)
    # This environment's `python3` kernel must come before one that the user has registered.
    environment = {"JUPYTER_PREFER_ENV_PATH": "1", **os.environ}
    # Terminals and `!` find gpulib and papermill, even if this environment was never activated.
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    environment["PATH"] = os.pathsep.join(folders)
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder.absolute()}"]
    command += [f"--LabApp.default_url=/lab/tree/{START}"]
    command += ["--ServerApp.jpserver_extensions=gpulib.notebook.saving=True"]
    if not sys.stdout.isatty():  # Jupyter would then start login shells, which can reset PATH
        shell = os.environ.get("SHELL") or "sh"
        command += [f"--ServerApp.terminado_settings=shell_command={shell}"]
    if os.geteuid() == 0 and "--allow-root" not in options:  # as in most GPU containers
        print("JupyterLab will run as root.", flush=True)
        command += ["--allow-root"]
    os.chdir(folder)  # where terminals start
    os.execve(sys.executable, [*command, *options], environment)
