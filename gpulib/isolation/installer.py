"""The command and the environment that run uv with the user's own index settings.

uv reads neither pip's configuration files nor its variables, and those are where most people name
a mirror. The Makefile runs this file before anything is installed, so it imports nothing of ours.
"""

import configparser
import os
import sys
from pathlib import Path

UV = (sys.executable, "-m", "uv")

# pip's setting: uv's variable for it, and what separates several values there.
_VARIABLES = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
    "client-cert": ("SSL_CLIENT_CERT", " "),
    "proxy": ("ALL_PROXY", " "),
}


def uv_pip(*arguments: str) -> tuple[list[str], dict[str, str]]:
    """`uv pip ARGUMENTS`, and its environment, in which uv's own variables win over pip's settings.

    An index's address may hold a password, so it goes in the environment and not in the command.
    """
    settings, environment = pip_settings(), {}
    for name, (variable, separator) in _VARIABLES.items():
        if settings.get(name):
            environment[variable] = separator.join(settings[name].split())
    if "UV_EXTRA_INDEX_URL" in environment:  # pip looks in every index, and uv only in the first
        environment["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    command = [*UV, "pip", arguments[0]]
    if configparser.RawConfigParser.BOOLEAN_STATES.get(settings.get("no-index", "").lower()):
        command.append("--no-index")
    return [*command, *arguments[1:]], environment | dict(os.environ)


def pip_settings() -> dict[str, str]:
    """What `pip install` would be set to. pip itself may be absent, as in a uv environment."""
    parser = configparser.RawConfigParser(strict=False)
    parser.read(_pip_files(), encoding="utf-8-sig")
    named = [
        pair for part in ("global", "install") if part in parser for pair in parser.items(part)
    ]
    named += [(key[4:], value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in named}


def _pip_files() -> list[Path]:
    """pip's configuration files, in its order: a later one overrides those before it."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    files = [*(Path(folder, "pip/pip.conf") for folder in shared), Path("/etc/pip.conf")]
    if not (chosen and os.path.exists(chosen)):
        own = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        files += [Path.home() / ".pip/pip.conf", Path(own, "pip/pip.conf")]
    files.append(Path(sys.prefix, "pip.conf"))
    return [*files, Path(chosen)] if chosen else files


if __name__ == "__main__":
    _command, _environment = uv_pip(*sys.argv[1:])
    os.execve(sys.executable, _command, _environment)
