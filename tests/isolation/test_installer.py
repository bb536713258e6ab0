"""Packages are installed with the index settings that the user gave pip."""

import os
import zipfile

import pytest

from gpulib.faults import PackageUnavailable
from gpulib.isolation.installer import pip_settings, uv_pip
from gpulib.isolation.requires import provide


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The user's pip.conf, on a machine with no other settings."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "GPULIB_CACHE", "UV_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    path = tmp_path / "XDG_CONFIG_HOME/pip/pip.conf"
    path.parent.mkdir(parents=True)
    return path


@pytest.mark.parametrize("usable_cache", [True, False])
def test_a_package_that_only_pips_index_has(config, tmp_path, usable_cache):
    pytest.importorskip("uv")
    if not usable_cache:
        (tmp_path / "GPULIB_CACHE").write_text("a file, where no folder can be made")
    page = tmp_path / "index/widget/index.html"
    page.parent.mkdir(parents=True)
    page.write_text('<a href="widget-7-py3-none-any.whl">widget-7-py3-none-any.whl</a>')
    with zipfile.ZipFile(page.with_name("widget-7-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("widget.py", "")
        wheel.writestr(
            "widget-7.dist-info/METADATA", "Metadata-Version: 2.1\nName: widget\nVersion: 7"
        )
        wheel.writestr("widget-7.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("widget-7.dist-info/RECORD", "")
    index = f"[global]\nindex-url = {page.parents[1].as_uri()}\n"
    config.write_text(index + "no-index = yes\n")
    with pytest.raises(PackageUnavailable):
        provide("widget==7")
    config.write_text(index)
    (folder,) = provide("widget==7")
    assert "widget.py" in os.listdir(folder)


def test_later_settings_win_as_in_pip(config, monkeypatch):
    text = "[install]\nindex_url = b\n[global]\nindex-url = a\nfind-links =\n  one\n  two%20\n"
    config.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert pip_settings()["index-url"] == "b"
    assert uv_pip("install")[1]["UV_FIND_LINKS"] == "one,two%20"
    monkeypatch.setenv("PIP_INDEX_URL", "c")
    assert uv_pip("install")[1]["UV_INDEX_URL"] == "c"
    monkeypatch.setenv("UV_INDEX_URL", "d")
    assert uv_pip("install")[1]["UV_INDEX_URL"] == "d"
