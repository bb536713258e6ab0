"""Whether a kernel's threads return early on purpose. In PTX that looks like skipping a barrier."""

import re
from functools import lru_cache

NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)
RETURN = re.compile(r"\breturn\b(?!\s*[-\w(!~*&+])")  # one with a value is a lambda's
# The user's own header could hold a macro that returns.
UNSEEN = re.compile(r'\bexit\b|#\s*include\s*"(?!cuda[_/]|mma\.h|cub/|cooperative_groups)')


@lru_cache(64)
def may_return(source: str, symbol: str) -> bool:
    """False only if the kernel's source is at hand, and shows no way to."""
    code = NOT_CODE.sub(lambda found: found[1] or " ", source).replace("\\\n", " ")
    if not source or UNSEEN.search(code):
        return True
    macros = dict(re.findall(r"#\s*define\s+(\w+)(.*)", code))
    texts = _bodies(code, symbol) or [code]  # a macro may have written the kernel
    for text in texts:
        texts += [macros.pop(word) for word in set(re.findall(r"\w+", text)) if word in macros]
    return any(map(RETURN.search, texts))


def _bodies(code: str, symbol: str) -> list[str]:
    """The body of each kernel whose name is `symbol`, or is a part of that mangled name."""
    bodies = []
    for header in re.finditer(r"__global__[^{};#]*\{", code):
        names = re.findall(r"(\w+)\s*[(<]", header[0])
        if any(name == symbol or f"{len(name)}{name}" in symbol for name in names):
            depth, end = 1, header.end()
            while depth and end < len(code):
                depth, end = depth + (code[end] == "{") - (code[end] == "}"), end + 1
            bodies.append(code[header.end() : end])
    return bodies
