"""Finding passwords, keys and tokens in text: by the name that they are given, or by their form."""

import csv
import html
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

UNMISTAKABLE = 8  # characters from which a value is unlikely to be a plain word, or part of one

# The words of a name, in lower case and joined by "_".
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|(?:^|_)(?:pwd|pw)"
    r"|(?:^|(?:db|sql|pg|redis|smtp|mail|user|admin|proxy)_?)pass"
    r"|(?:api|access|auth|private|secret|license|signing|session|bearer|refresh|hf)_?(?:key|token)"
    r"|authorization|webhook(?:_url)?)(?:s|_(?:id|hash|\d+))?$"
)
# In code these are as often a sort key, a word of a sentence, a forward pass or a pattern.
_MAYBE_SECRET_NAME = re.compile(r"(key|token|(?:^|_)(?:pass|pat|auth|cookie|salt|sig))$")
# Every such name has one of these in it, which is much quicker to look for.
_CLUE = re.compile(r"pass|pw|secret|cred|key|token|auth|hook|pat|cookie|salt|sig")

_NAME = r"(?<![A-Za-z_])(?P<name>[A-Za-z_][\w.-]{0,60})"
_QUOTED = r"""[rb]?(?P<mark>["'])(?P<value>[^\n]{1,4096}?)(?P=mark)"""
_BARE = r"""(?P<value>[^\s"',;&)}]+)"""
_REST_OF_LINE = r"""(?P<value>[^\s"'{\[|>](?:(?!\s#|;\w+=).)*)"""  # up to a comment
_NO_NUMBER = r"(?!\d{1,7}(?![^\s,;}]))"  # which is a size, or a word's place in a vocabulary


def _pair(pattern: str) -> re.Pattern[str]:
    """As a lookahead it consumes nothing, so it also finds the pairs inside another's value."""
    return re.compile(f"(?={pattern})", re.MULTILINE)


# Ways to give a name a value. In code only text counts: `password=args.password` holds none.
_PAIRS_IN_CODE = (
    # password = "x", "password": "x", setdefault("PASSWORD", "x")
    _pair(rf"""{_NAME}["'\]]{{0,2}}[ \t]*(?::[ ]*str[ ]*=|[:=]|(?<=[A-Z]["']),)[ \t]*{_QUOTED}"""),
    _pair(rf"#define[ \t]+{_NAME}[ \t]+{_QUOTED}"),
    # <password>x</password>
    _pair(rf"<(?:\w+:)?{_NAME}(?:\s[^<>]*)?>\s*(?:<!\[CDATA\[)?(?P<value>[^<\n]+?)(?:\]\]>)?\s*</"),
    # <add key="password" value="x"/>, and the same in JSON or YAML
    _pair(rf"""{_NAME}(?:["',]|$)[\s,]*["']?value["']?\s*[:=]\s*["']?(?P<value>[^\n"']+)"""),
)
_PAIRS_IN_TEXT = (
    _pair(rf"""{_NAME}["'\]]{{0,2}}[ \t]*[:=][ \t]*{_NO_NUMBER}{_BARE}"""),
    # The rest of a line of YAML or INI, and YAML's block of lines.
    _pair(rf"^[ \t-]*{_NAME}[ \t]*[:=][ \t]*{_NO_NUMBER}{_REST_OF_LINE}"),
    _pair(rf"^(?P<indent>[ ]*){_NAME}:[ ]*[|>][+-]?(?P<value>(?:\r?\n(?P=indent)[ ]+.*)+)"),
    # A list, of YAML or on one line.
    _pair(rf"^[ ]*{_NAME}:[ ]*(?P<value>(?:\r?\n[ ]*- .*)+)"),
    _pair(rf"""{_NAME}["']?[ \t]*[:=][ \t]*\[(?P<value>[^\]]{{1,4096}})\]"""),
)
_STRING = re.compile(r"""(["'])(.*?)\1""")
_PAIR_IN_STRING = _pair(rf"{_NAME}={_BARE}")  # "Server=db;Pwd=x;", or a URL's query
_LINE_OF_TWO = _pair(rf"^[ \t]*{_NAME}[ \t,;]+{_NO_NUMBER}(?P<value>[^\s,;]+)\s*$")

# Secrets that show by their form, whatever they are called. Each is the pattern's last group.
_FORMS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"""://[^\s/:@"']*:([^\s/"']+)@""",  # a URL's password
        r"""://(?=[^\s"']{0,99}(?:\b|web)hook)[\w.:-]+/([^\s"'<>]{12,})""",  # a webhook's path
        r"(?:Bearer|Basic) ((?=[a-z]*[\dA-Z])[\w.~+/=-]{16,})",
        r"\b((?:sk|pk|rk|glpat|xox[abprs])-[\w-]{20,}|(?:hf|gh[opsru]|github_pat)_\w{20,}"
        r"|(?:AKIA|ASIA)[A-Z\d]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"PRIVATE KEY-----([\w\s+/=\\]{16,})",
        # auth=("name", "x"), HTTPBasicAuth("name", "x") and login(name, "x")
        r"""(?:[Aa]uth|AUTH|login)["']?[ :=]*[(\[]\s*[^,()\n]+,\s*[rb]?(["'])(.+?)\1""",
        r"""(?:machine|login)\s+\S+\s+password\s+(?:"([^"\n]+)"|(\S+))""",  # netrc
        r"^[\w.*-]+:(?:\d{4,5}|\*):[\w*-]+:[\w*-]+:(\S+)$",  # pgpass
    )
]


def secrets_in(text: str, is_code: bool = False) -> Iterator[str]:
    yield from secrets_by_form(text)
    if not _CLUE.search(text.lower()):
        return
    found = [match for pattern in _PAIRS_IN_CODE for match in pattern.finditer(text)]
    if is_code:
        for string in _STRING.finditer(text):
            found += _PAIR_IN_STRING.finditer(string[2])
    else:
        found += [match for pattern in _PAIRS_IN_TEXT for match in pattern.finditer(text)]
        found += [match for match in _LINE_OF_TWO.finditer(text) if _stands_out(match["value"])]
    pairs = [(match["name"], match["value"].strip()) for match in found]
    for name, value in pairs if is_code else [*pairs, *_cells(text)]:
        # Of `password: Token 3f9a`, a message may show just the one word.
        words = [*value.split(), *(string[2] for string in _STRING.finditer(value))]
        for part in {value, html.unescape(value), *filter(_stands_out, words)}:
            if is_secret(name, part, 2 * UNMISTAKABLE):
                yield part


def secrets_by_form(text: str) -> Iterator[str]:
    for pattern in _FORMS:
        for found in pattern.finditer(text):
            value = found[found.lastindex or 0]
            yield from (value, unquote(value))


def may_name_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(_words(name)) or _MAYBE_SECRET_NAME.search(_words(name)))


def is_secret(name: str, value: str, shortest_if_unsure: int) -> bool:
    """A key or a token is a secret only if it looks like one."""
    if not _CLUE.search(name.lower()):
        return False
    if value.isupper() and value.isidentifier() and "_" in value:  # the name of a variable
        return False
    if _SECRET_NAME.search(_words(name)):
        return True
    looks_random = re.fullmatch(r"[\w+/=-]+", value) and not re.fullmatch(r"[a-z_]+", value)
    return bool(looks_random) and len(value) >= shortest_if_unsure and may_name_a_secret(name)


def _cells(text: str) -> Iterator[tuple[str, str]]:
    """If `text` is a table, the cells of the columns whose headings suggest a secret."""
    lines = text.splitlines()
    delimiter = max(",;\t|", key=lines[0].count)
    if delimiter not in lines[0]:
        return
    with suppress(csv.Error):
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        columns = {n: name for n, name in enumerate(next(rows)) if may_name_a_secret(name)}
        for row in rows if columns else ():
            yield from ((name, row[n]) for n, name in columns.items() if n < len(row))


def _stands_out(word: str) -> bool:
    return len(word) >= UNMISTAKABLE or not word.isalpha()


def _words(name: str) -> str:
    """`apiKey`, `--api-key` and `API_KEY` all give "api_key"."""
    return "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()
