"""Valid PTX with one token changed is run, or refused in gpulib's own words."""

import random
import re
from collections import Counter
from contextlib import suppress
from functools import cache
from math import prod

import numpy as np
import pytest
from emulator.differential.cases import load_cases

from gpulib.emulator import Device, Observer, rules
from gpulib.faults import CompileError, EmulatorRefusal, GpulibError

CASES = [case for case in load_cases() if prod(case.grid + case.block) <= 1024]
CASES = [case for case in CASES if case.gpu == "a100"]
TOKEN = re.compile(r"\.?[\w$%]+|\S")
STRANGERS = [
    "0",
    "-1",
    "48",
    "1.5",
    "0f3F80",
    "0x",
    "99999999999999999999",
    "%r",
    "%tid.w",
    "_",
    "!",
    ".f64",
    ".b8",
    ".pred",
    ".v4",
    ".sat",
]


class TooLong(GpulibError):
    pass


class Patience(Observer):
    """A changed token can make a loop endless."""

    def tick(self, run):
        raise TooLong


@cache
def topic_ptx(topic):
    return next(case for case in CASES if case.topic == topic).ptx


@cache
def own_ptx(name):
    """The module without its other kernels, its unused variables and its comments."""
    case = next(case for case in CASES if case.name == name)
    others = rf"^\.visible \.entry (?!{name}\().*?^\}}"
    ptx = re.sub(r"//.*", "", re.sub(others, "", topic_ptx(case.topic), flags=re.M | re.S))
    used = Counter(TOKEN.findall(ptx))
    variable = r"^\.global .* (_Z\w+).*\n"
    return re.sub(variable, lambda line: line[0] if used[line[1]] > 1 else "", ptx, flags=re.M)


@cache
def small_cases():
    return [case for case in CASES if len(own_ptx(case.name)) < 12_000]


def mutated(ptx, name, draw):
    tokens, start = list(TOKEN.finditer(ptx)), ptx.index(f".entry {name}(")
    own = [token for token in tokens if token.start() > start]
    victim = draw.choice(own if draw.random() < 0.9 else tokens)
    alike = [token[0] for token in own if token[0][0] == victim[0][0]] or [""]
    new = draw.choice(["", draw.choice(own)[0], draw.choice(alike), draw.choice(STRANGERS)])
    return ptx[: victim.start()] + new + ptx[victim.end() :]


def launch(ptx, case):
    device = Device()
    module = device.load(ptx, "k.ptx")
    function = module.source.kernel(case.name)
    params = bytearray(sum(one.size + one.align for one in function.parameters[:99]) % 2**20)
    for offset, value in zip(function.offsets.values(), case.arguments, strict=False):
        if isinstance(value, np.ndarray):
            address = device.allocate(value.nbytes)
            device.write(address, np.frombuffer(value.tobytes(), "u1"))
            value = np.uint64(address)
        params[offset : offset + value.nbytes] = value.tobytes()
    grid, block = ((*size, 1, 1)[:3] for size in (case.grid, case.block))
    sizes = case.name, grid, block, params, case.shared
    device.launch(module, *sizes, lambda *_: [], observers=[Patience()], quiet=True)


def attempt(seed):
    draw = random.Random(seed)
    case = draw.choice(small_cases())
    with suppress(GpulibError):
        launch(mutated(own_ptx(case.name), case.name, draw), case)


def test_only_gpulibs_own_exceptions_come_out():
    for seed in range(250):
        attempt(seed)


KERNEL = """.version 8.0
.target sm_80
.address_size 64
.visible .entry k() {
  .reg .b32 %%f<9>; .reg .b64 %%rd<2>; .reg .pred %%p<2>;
  %s;
}"""


def run(statement):
    device = Device()
    module = device.load(KERNEL % statement, "k.ptx")
    device.launch(module, "k", (1, 1, 1), (1, 1, 1), b"", 0, lambda *_: [])


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("mul.f32 %f7, %f6, ", "`mul.f32` at k.ptx:6 takes 3 operands, and has 2"),
        ("mul.f32 %rd1, %f6, %f5", "as operand 1"),
        ("mul.f32 %f7, %f6, %p1", "as operand 3"),
        ("ld.global.f32 %f7, %rd1", "as operand 2"),
        ("@%f1 ret", "a guard that is no predicate"),
        ("add.s32 %f1, %f2, %f77", "`%f77` is not declared"),
    ],
)
def test_wrong_operands_are_named(statement, words):
    with pytest.raises(CompileError, match=re.escape(words)):
        run(statement)


def test_a_type_that_an_instruction_lacks_is_refused():
    with pytest.raises(EmulatorRefusal, match="`sin.approx.f64`"):
        run("sin.approx.f64 %rd1, %rd1")


@pytest.mark.parametrize("error", [KeyError, TypeError])
def test_a_rules_own_mistake_is_not_blamed_on_the_ptx(monkeypatch, error):
    def emit(*_):
        raise error

    monkeypatch.setitem(rules.RULES, "mul", rules.RULES["mul"]._replace(emit=emit))
    with pytest.raises(error):
        run("mul.f32 %f7, %f6, %f5")
