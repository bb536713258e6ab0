"""The page of a trace, apart from a browser."""

import base64
import json
import re
import zlib
from html import unescape
from io import BytesIO

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.image import imread

import gpulib
from gpulib.tracing.view import maps, page

pytestmark = pytest.mark.usefixtures("emulator")


def trace(source, grid, block, *arrays, **options):
    arrays = [gpulib.asarray(array) for array in arrays]
    return gpulib.trace(gpulib.Kernel(source, "k"), grid, block, arrays, **options)


def data_of(html):
    return json.loads(zlib.decompress(base64.b64decode(re.search('data-packed="(.*?)"', html)[1])))


def first_picture(html):
    return imread(
        BytesIO(base64.b64decode(re.search('src="data:image/png;base64,(.*?)"', html)[1]))
    )


def test_source_stays_text():
    comment = "</script><img src=x onerror=alert(1)> {{ 1 }} `a` &amp;"
    source = f"__global__ void k(int* y) {{ y[threadIdx.x] = 1; }}  // {comment}"
    html = trace(source, 1, 3, np.zeros(2, "i4"))._repr_html_()
    assert html.count("</script>") == 1 and "<img src=x" not in html
    assert comment in unescape(html)


@pytest.mark.parametrize("at, picture", [(0, "written, by thread"), (9, "read, by thread")])
def test_an_untouched_array_stands_out_unless_a_fault_came_first(at, picture):
    source = f"__global__ void k(int* x, int* y) {{ x[{at}] = 1; }}"
    view = trace(source, 1, 1, np.zeros(2, "i4"), np.zeros(2, "i4")).view("maps", array="y")
    assert re.findall('<img alt="(.*?)"', view._repr_html_()) == [picture]


def test_it_opens_at_the_turn_of_the_loop_that_made_the_nan():
    source = """__global__ void k(float* x) {
      float sum = 0;
      for (int i = 0; i < 8; i++)
        sum += sqrtf(x[i] + threadIdx.x);
      x[8] = sum;
    }"""
    html = trace(source, 1, 1, np.array([1, 1, 1, -1, 1, 1, 1, 1, 0], "f4"), nan=True)._repr_html_()
    assert "<div>i = 3</div>" in html and "<div>sum = nan</div>" in html
    assert re.search(r"<span>&gt;</span><span[^>]*> +4</span>", html)


@pytest.mark.parametrize("size", [64, 500_000])
def test_an_element_written_twice_or_never_shows_however_large_the_array(size):
    source = f"""__global__ void k(volatile int* y) {{
      int i = blockIdx.x * 32 + threadIdx.x;
      if (i != {size - 3}) y[i] = 1;
      if (i == 7) y[i] = 2;
    }}"""
    html = trace(source, size // 32, 32, np.zeros(size, "i4"))._repr_html_()
    colours = set(map(to_hex, np.unique(first_picture(html).reshape(-1, 4), axis=0)))
    assert {maps.TWICE_COLOUR, maps.NEVER_COLOUR} <= colours
    assert "1 never written, 1 written more than once" in html


def test_a_page_keeps_to_its_limit_and_says_what_it_lacks():
    source = """__global__ void k(float* y) {
      float v = y[threadIdx.x];
      for (int i = 0; i < 4000; i++)
        v = v * 1.001f + i;
      y[threadIdx.x] = v;
    }"""
    found = trace(source, 1, 64, np.random.default_rng(0).random(64, np.float32))
    html = found.view(thread=40)._repr_html_()
    assert len(html) < page.MAX_BYTES
    assert "1 of the 2 recorded warps" in html and "only some of the steps" in html
    (track,) = data_of(html)["tracks"]
    assert track["threads"] == list(range(32, 64))
    last = track["stops"][str(track["paths"][0][-1][0])]
    column = track["columns"][dict(last["variables"])["v"]]
    assert float(column[8]) == pytest.approx(found.thread(0, 40)[-1].variables["v"])


def test_a_view_has_the_parts_that_were_asked_for():
    source = "__global__ void k(int* x, int* y) { y[threadIdx.x] = x[8 * threadIdx.x]; }"
    found = trace(source, 1, 32, np.zeros(256, "i4"), np.zeros(32, "i4"))
    table = found.view("memory")
    assert "<script>" not in table._repr_html_() and "estimates" in table._repr_html_()
    assert "36 sectors, ideal 8 (4.5×, uncoalesced)" in repr(table)
    data = data_of(found.view("maps", array="y")._repr_html_())
    assert [each["name"] for each in data["maps"]] == ["y"] and data["tracks"] == []


@pytest.mark.parametrize(
    "grid, block, who",
    [
        ((2, 2), 2, "block (1, 0, 0), thread 1"),
        (2, (2, 1, 2), "block 1, thread (1, 0, 0)"),
        (2, 2, "block 1, thread 1"),
    ],
)
def test_the_shape_of_a_launch_picks_one_notation(grid, block, who):
    source = """__global__ void k(int* y, int* x) {
      if (blockIdx.y + threadIdx.y + threadIdx.z) return;
      if (blockIdx.x == 0 && threadIdx.x == 0) x[0] = 1;
      if (blockIdx.x == 1 && threadIdx.x == 1) y[0] = x[0];
    }"""
    found = trace(source, grid, block, np.zeros(1, "i4"), np.zeros(1, "i4"))
    assert f"{who}, at the fault" in found._repr_html_()
