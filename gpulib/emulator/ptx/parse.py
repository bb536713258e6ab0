"""PTX text to variables, functions and instructions. A body is parsed only when it is needed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

from gpulib.emulator.values import DTYPES
from gpulib.faults import CompileError, Dim3, EmulatorRefusal, Line

COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.S)
TOP_LEVEL = re.compile(
    r"""\s*(?:
      \.file\s+(?P<number>\d+)\s+(?:"[^"]*"\s+)?"(?P<path>[^"]*)"[^\n]*
    | \.(?:version|target|address_size)\b[^\n]*
    | \.section[^{]*\{[^}]*\}
    | \.(?:pragma|alias)[^;]*;
    | (?:\.(?:visible|weak|extern|common)\s+)*
      (?: \.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*
          (?:\((?P<parameters>[^)]*)\))?
          (?P<directives>(?:\.pragma[^;]*;|[^{;])*)(?P<opening>[{;])
        | (?P<variable>\.(?:global|const|shared)\b[^;=]*?(?P<symbol>[\w$]+)[\s\[\]\d]*(?:=[^;]*)?);
      ))""",
    re.X,
)
STATEMENT = re.compile(r"\s*(?:([{}])|\.loc\s([^\n]*)|([\w$]+)\s*:(?!:)|([^;]+);)")
INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([a-z][\w.:]*)(.*)", re.S)
OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,]+")
COORDINATES = re.compile(r"\[([^][,]+),(\{[^}]*\})\]")  # a tensor's: they become an operand
DECLARATOR = re.compile(r"([\w$%]+)\s*((?:\[\s*\d*\s*\]\s*)*)$")
INTEGER = re.compile(r"-?(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9][0-9]{0,19})U?")
FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
DECIMAL = re.compile(r"-?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)")
LOCATION = re.compile(
    r"\s*(\d+)\s+(\d+)\s+(\d+)\s*(?:,.*?(?:inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?)?\s*"
)
# LLVM, and so Triton, names the calls that a line was inlined into only in a comment:
#     .loc 2 43 30    // standard.py:43:30 @[ helpers.py:5:8 @[ kernel.py:10:19 ] ]
LLVM_CALLERS = re.compile(r"(\.loc\s[\d \t]*)//[^\n]*?(@\[)")
LLVM_CALLER = re.compile(r"@\[ (.*?):(\d+)(?::(\d+))?(?= @\[| \])")
# From Triton 3.9, each line of an `asm` string gets a `.loc` one line further down the file.
INLINE_ASM = re.compile(r"// begin inline asm.*?// end inline asm", re.S)
LOC_LINE = re.compile(r"\.loc\s.*")
SPACES = ("global", "const", "shared", "local", "param", "reg")
MAX_REGISTERS = 1 << 20
TYPE_NAME = re.compile(r"pred|[bsuf]\d+(x2)?|bf16(x2)?|tf32|e\dm\d(x2)?")

# Given a path in `.file`: the name to show for it, or None if it is a library's and not the user's.
NameFile = Callable[[str], str | None]


class Address(NamedTuple):
    base: str
    offset: int


class Location(NamedTuple):
    """What a `.loc` says, in any file, the user's or a library's."""

    path: str
    number: int  # 0 for code that was merged from several lines
    column: int
    line: Line | None  # the same place, if it is in a file of the user's
    inlined_at: "Location | None"

    def stack(self) -> list[Line]:
        """The user's lines among the inlined calls that led here, outermost first."""
        outer = self.inlined_at.stack() if self.inlined_at else []
        return [*outer, self.line] if self.line else outer


@cache
def _parts(opcode: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    name, *rest = opcode.split(".")
    types = tuple(part for part in rest if TYPE_NAME.fullmatch(part))
    return name, tuple(part for part in rest if part not in types), types


class Instruction:
    """An operand is a name or a number as text, an Address, or a list of names."""

    __slots__ = (
        "opcode",
        "name",
        "modifiers",
        "types",
        "operands",
        "guard",
        "line",
        "location",
        "index",
    )

    def __init__(self, opcode: str, operands: list[Any], guard: str = "") -> None:
        self.opcode = opcode
        self.name, self.modifiers, self.types = _parts(opcode)
        self.operands = operands
        self.guard = guard
        self.line: Line | None = None  # the innermost of the user's; None in a library's function
        self.location: Location | None = None  # None without a `.loc`
        self.index = -1  # its place among the instructions in the function's text

    @property
    def merged(self) -> bool:
        """Whether the compiler made it from several lines."""
        return self.location is not None and not self.location.number

    def in_place_of(self, original: "Instruction") -> "Instruction":
        """Take over the place in the source of an instruction that was rewritten."""
        self.line, self.location, self.index = original.line, original.location, original.index
        return self

    def has(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def which(self, *choices: str) -> str:
        """The first modifier that is among `choices`, or ""."""
        for modifier in self.modifiers:  # checks ask at every access, and a generator is slower
            if modifier in choices:
                return modifier
        return ""


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: str
    size: int  # 0 for an array whose size the launch gives
    align: int
    initial: str = ""
    is_array: bool = False


@dataclass
class Body:
    code: list[Instruction | str] = field(default_factory=list)  # a string is a label
    registers: dict[str, str] = field(default_factory=dict)  # each one's type
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)  # the index of the next instruction


@dataclass
class PtxFunction:
    name: str
    is_kernel: bool
    parameter_text: str
    result_text: str
    text: str
    first_line: int
    launch_bound: int | None = None  # the most threads that a block may have
    cluster: Dim3 | None = None  # the size of its clusters, if it names one
    maps_tiles: bool = False  # its compiler chose the block's size, as Triton does (`.reqntid`)

    @cached_property
    def parameters(self) -> list[Variable]:
        return [parse_variable(part) for part in self.parameter_text.split(",") if part.strip()]

    @cached_property
    def results(self) -> list[Variable]:
        return [parse_variable(part) for part in self.result_text.split(",") if part.strip()]

    @cached_property
    def offsets(self) -> dict[str, int]:
        """Where each parameter lies in a kernel's parameter buffer."""
        offsets, end = {}, 0
        for variable in self.parameters:
            offsets[variable.name] = -(-end // variable.align) * variable.align
            end = offsets[variable.name] + variable.size
        return offsets


def names_in(operands: list[Any]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, str):
            yield operand.lstrip("!")
        elif isinstance(operand, Address):
            yield operand.base
        else:
            yield from operand


def is_number(text: str) -> bool:
    return bool(INTEGER.fullmatch(text) or FLOAT_BITS.fullmatch(text) or DECIMAL.fullmatch(text))


def integer(text: str) -> int:
    if not INTEGER.fullmatch(text):
        raise CompileError(f"the PTX is malformed: `{text[:40]}` stands where an integer must.")
    text = text.rstrip("U")
    return int(text, 8 if re.fullmatch(r"-?0\d+", text) else 0)


def malformed(instruction: Instruction, problem: str) -> CompileError:
    place = f" at {instruction.line}" if instruction.line else ""
    return CompileError(f"the PTX is malformed: `{instruction.opcode}`{place} {problem}.")


def parse_variable(text: str) -> Variable:
    declaration, _, initial = text.partition("=")
    words = re.findall(r"\.(\w+)", declaration)
    declarator = DECLARATOR.search(declaration.strip())
    kind = next((word for word in words if word in DTYPES), None)
    if declarator is None or not words or words[0] not in SPACES:
        raise CompileError(f"the PTX is malformed: `{declaration.strip()}` declares no variable.")
    if kind is None:
        raise EmulatorRefusal(f"the emulator cannot hold the variable `{declaration.strip()}`.")
    element = DTYPES[kind].itemsize * (4 if "v4" in words else 2 if "v2" in words else 1)
    counts = [int(count or 0) for count in re.findall(r"\[\s*(\d*)", declarator[2])]
    size = element * prod(counts) or bool(initial) * element * (initial.count(",") + 1)
    # After `.ptr`, an alignment is that of the memory pointed to.
    align = re.search(r"\.align\s+(\d+)", declaration.partition(".ptr")[0])
    alignment = max(int(align[1]), 1) if align else element
    return Variable(declarator[1], words[0], kind, size, alignment, initial.strip(), bool(counts))


class PtxSource:
    """The top level of a PTX module."""

    def __init__(self, ptx: str) -> None:
        self.functions: dict[str, PtxFunction] = {}
        self.declarations: dict[str, str] = {}
        self.prototypes: set[str] = set()  # the functions that are declared, with or without a body
        self.paths: dict[int, str] = {}  # by the number in `.file`
        ptx = INLINE_ASM.sub(lambda found: LOC_LINE.sub("", found[0]), ptx)
        ptx = LLVM_CALLERS.sub(r"\1 \2", ptx)
        text = COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), ptx).rstrip()
        position = 0
        while position < len(text):
            found = TOP_LEVEL.match(text, position)
            if found is None:
                raise _malformed(text, position, 1)
            position = found.end()
            if found["variable"]:
                self.declarations[found["symbol"]] = found["variable"]
            elif found["number"]:
                self.paths[int(found["number"])] = found["path"]
            elif found["opening"] == ";":
                self.prototypes.add(found["name"])
            elif found["opening"] == "{":
                end = _closing_brace(text, position)
                parameters, results = found["parameters"] or "", found["results"] or ""
                name, line = found["name"], text.count("\n", 0, position) + 1
                is_kernel, bound = found["kind"] == "entry", _launch_bound(found["directives"])
                self.functions[name] = PtxFunction(
                    name, is_kernel, parameters, results, text[position:end], line, bound
                )
                self.functions[name].maps_tiles = ".reqntid" in found["directives"].split()
                self.functions[name].cluster = _cluster(found["directives"])
                position = end + 1

    def kernel(self, symbol: str) -> PtxFunction:
        kernels = {name: found for name, found in self.functions.items() if found.is_kernel}
        if symbol not in kernels:
            known = ", ".join(f"`{name}`" for name in kernels) or "none"
            raise CompileError(f"the PTX has no kernel `{symbol}`. Its kernels: {known}.")
        return kernels[symbol]

    def own_files(self, file: str, name_file: NameFile | None) -> dict[int, str]:
        """The names of the user's files, by their numbers."""
        names = {}
        for number, path in self.paths.items():
            if path.rpartition("/")[2] == file:
                names[number] = file
            elif name_file and (name := name_file(path)):
                names[number] = name
        return names

    def parse(self, function: PtxFunction, file: str, own_files: dict[int, str]) -> Body:
        """Without a file of the user's, instructions get their lines in the PTX, as `file`."""
        return _BodyParser(function, self.paths, own_files, file).parse()


@lru_cache(8)  # a module with many kernels is asked for each
def read_source(ptx: str) -> PtxSource:
    return PtxSource(ptx)


def _launch_bound(directives: str) -> int | None:
    found = re.search(r"\.(?:max|req)ntid\s+(\d[\d, ]*)", directives)
    return prod(map(int, re.findall(r"\d+", found[1]))) if found else None


def _cluster(directives: str) -> Dim3 | None:
    found = re.search(r"\.reqnctapercluster\s+(\d[\d, ]*)", directives)
    if found is None:
        return None
    x, y, z, *_ = (max(int(size), 1) for size in [*re.findall(r"\d+", found[1]), 1, 1])
    return x, y, z


def _malformed(text: str, position: int, first_line: int) -> CompileError:
    rest = text[position:].lstrip()
    number = first_line + text.count("\n", 0, len(text) - len(rest))
    excerpt = rest.partition("\n")[0][:80]
    return CompileError(f"the PTX is malformed at line {number}: {excerpt}")


def _closing_brace(text: str, position: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, position):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise CompileError("the PTX is malformed: it ends inside a function.")


class _BodyParser:
    """Names declared inside braces get a suffix, so that the result needs no scopes."""

    def __init__(
        self, function: PtxFunction, paths: dict[int, str], own_files: dict[int, str], file: str
    ) -> None:
        self.function, self.paths, self.own_files, self.file = function, paths, own_files, file
        self.body = Body()
        self.scopes: list[dict[str, str]] = []
        self.line: Line | None = None
        self.location: Location | None = None
        self.locations: dict[tuple[int, ...], Location] = {}  # by file, line and column
        self.jumps: list[tuple[Instruction, list[dict[str, str]]]] = []
        self.jump_tables: dict[str, list[str]] = {}
        self.position = 0
        self.count = 0  # of instructions

    def parse(self) -> Body:
        text, label = self.function.text.rstrip(), ""
        text_line, counted = self.function.first_line, 0
        while self.position < len(text):
            found = STATEMENT.match(text, self.position)
            if found is None:
                raise self.malformed()
            brace, location, new_label, statement = found.groups()
            if brace:
                self.scopes = [*self.scopes, {}] if brace == "{" else self.scopes[:-1]
            elif location:
                if not (numbers := LOCATION.fullmatch(location.partition("@[")[0])):
                    raise self.malformed()
                self.locate(tuple(int(number) for number in numbers.groups() if number), location)
            elif new_label:
                label = self.declare(new_label)
                self.body.code.append(label)
                self.body.labels[new_label] = self.count
            else:
                if not self.own_files:
                    text_line += text.count("\n", counted, found.start(4))
                    self.line, counted = Line(self.file, text_line), found.start(4)
                self.statement(statement, label)
            self.position = found.end()
        for jump, scopes in self.jumps:
            self.scopes = scopes
            target = self.resolve(jump.operands[-1])
            jump.operands[-1] = self.jump_tables.get(target, [target])
        return self.body

    def malformed(self) -> CompileError:
        return _malformed(self.function.text, self.position, self.function.first_line)

    def locate(self, numbers: tuple[int, ...], text: str) -> None:
        """Follow a `.loc` out through what it was inlined into, to a file of the user's."""
        place, outer_place = numbers[:3], numbers[3:]
        outer = self.callers_in(text)
        if outer_place:
            outer = self.locations.get(outer_place) or self.location_at(outer_place, None)
        self.location = self.locations[place] = self.location_at(place, outer)
        if not self.location.number:
            return
        if stack := self.location.stack():
            self.line = stack[-1]
        elif not outer and not self.function.is_kernel:
            self.line = None  # a library's function, for which its caller's line stands

    def callers_in(self, comment: str) -> Location | None:
        """LLVM gives a file's name without its folder. Of two such files, the user's is taken."""
        outer = None
        for name, number, column in reversed(LLVM_CALLER.findall(comment)):
            files = [file for file, path in self.paths.items() if f"/{path}".endswith(f"/{name}")]
            file = next((file for file in files if file in self.own_files), 0)
            outer = self.location_at((file, int(number), int(column or 0)), outer)
        return outer

    def location_at(self, place: tuple[int, ...], outer: Location | None) -> Location:
        file, number, column = place
        line = Line(self.own_files[file], number) if file in self.own_files and number else None
        return Location(self.paths.get(file, ""), number, column, line, outer)

    def declare(self, name: str) -> str:
        if not self.scopes:
            return name
        self.scopes[-1][name] = f"{name}@{self.position}"
        return self.scopes[-1][name]

    def resolve(self, name: str) -> str:
        if name[:1] == "!":
            return "!" + self.resolve(name[1:])
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        return name

    def statement(self, text: str, label: str) -> None:
        if text.startswith(".reg"):
            self.registers(text)
        elif text.startswith((".local", ".shared", ".param")):
            variable = parse_variable(text)
            name = self.declare(variable.name)
            self.body.variables[name] = variable
        elif text.startswith(".branchtargets"):
            self.jump_tables[label] = text.replace(",", " ").split()[1:]
        elif not text.startswith((".pragma", ".callprototype", ".calltargets")):
            self.instruction(text)

    def registers(self, text: str) -> None:
        found = re.fullmatch(r"\.reg\s*\.(\w+)\s*([^.]+)", text)
        if found is None or found[1] not in DTYPES:
            raise EmulatorRefusal(f"the emulator cannot hold the register `{text}`.")
        for declared in found[2].split(","):
            stem, _, count = declared.strip().rstrip(">").partition("<")
            if count and integer(count.strip()) > MAX_REGISTERS:
                raise EmulatorRefusal(f"the emulator holds {MAX_REGISTERS:,} registers at most.")
            for name in [f"{stem}{n}" for n in range(integer(count.strip()))] if count else [stem]:
                self.body.registers[self.declare(name)] = found[1]

    def instruction(self, text: str) -> None:
        found = INSTRUCTION.match(text)
        if found is None:
            raise self.malformed()
        guard, opcode, rest = found.groups("")
        rest = COORDINATES.sub(r"[\1],\2", "".join(rest.split()))
        operands = [self.operand(part) for part in OPERAND.findall(rest)]
        if opcode.partition(".")[0] != "call":  # Triton puts braces round a single register too
            operands = [
                one[0] if isinstance(one, list) and len(one) == 1 else one for one in operands
            ]
        instruction = Instruction(opcode, operands, self.resolve(guard.replace(" ", "")))
        instruction.line, instruction.location = self.line, self.location
        instruction.index = self.count
        self.count += 1
        self.body.code.append(instruction)
        if instruction.name in ("bra", "brx"):
            if not operands or not isinstance(operands[-1], str):
                raise self.malformed()
            self.jumps.append((instruction, self.scopes))

    def operand(self, text: str) -> Any:
        if text[0] == "[":
            if "," in text:  # a texture's sampler and coordinates, which no rule takes
                return text
            base, _, offset = text[1:-1].partition("+")
            distance = integer(offset) if offset else 0
            if not base or abs(distance) >> 62:
                raise self.malformed()
            return Address(self.resolve(base), distance)
        if text[0] in "{(" or "|" in text:
            return [self.resolve(name) for name in re.findall(r"[^{}(),|]+", text)]
        return self.resolve(text) if self.scopes else text
