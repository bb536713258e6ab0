"""Keeping secrets, and who ran the program, out of what triage writes.

A *secret* is a password, key or token. It is masked everywhere, in code too. Other *private* text,
such as the home folder or a variable's value, is masked in messages and in the report. In a
reproducer it stays, since the code would not run without it.
"""

import getpass
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "<hidden>"
_SHORTEST = 4  # characters of a secret; a shorter one would be found all over any text
_UNMISTAKABLE = 8  # characters from which a value is unlikely to be a plain word, or part of one
_LARGEST_SETTINGS = 1 << 16  # bytes of a file that is searched for secrets

# The words of a name, in lower case and joined by "_".
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|(?:^|_)(?:pwd|pw)"
    r"|(?:^|(?:db|sql|pg|redis|smtp|mail|user|admin|proxy)_?)pass"
    r"|(?:api|access|auth|private|secret|license|signing|session|bearer|refresh|hf)_?(?:key|token)"
    r"|authorization)(?:_(?:id|hash|\d+))?$"
)
# In code these are as often a sort key, a word of a sentence, a forward pass or a pattern.
_MAYBE_SECRET_NAME = re.compile(r"(key|token|(?:^|_)(?:pass|pat|auth|cookie|salt))$")
_ASSIGNMENT = re.compile(
    r"""(?P<name>[A-Za-z_][\w.-]{0,60})["'\]]{0,2}[ \t]*(?::[ ]*str[ ]*=|[:=]|(?<=[A-Z]["']),)[ \t]*
    (?:[rb]?(?P<mark>["'])(?P<quoted>[^\n]{1,4096}?)(?P=mark)|(?P<bare>[^\s"',;&)}]+))""",
    re.VERBOSE,
)
# Secrets that show by their form, whatever they are called.
_FORMS = re.compile(
    r"""://[^\s/:@"']*:(?P<url_password>[^\s/"']+)@
    | \b(?:Bearer|Basic)\ (?P<header>(?=[a-z]*[\dA-Z])[\w.~+/=-]{16,})
    | \b(?P<token>(?:sk|pk|rk|glpat|xox[abprs])-[\w-]{20,} | (?:hf|gh[opsru]|github_pat)_\w{20,}
        | (?:AKIA|ASIA)[A-Z\d]{16} | AIza[\w-]{35} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)
    | PRIVATE\ KEY-----(?P<key>[\w\s+/=\\]{16,})""",
    re.VERBOSE,
)


class Masker:
    """First give it all that may hold a secret, with the `learn_` methods."""

    def __init__(self, folder: Path = Path()) -> None:
        """In prose, paths become relative to `folder`."""
        self._folder = folder
        self._secrets: set[str] = set()
        self._private: dict[str, str] = {}  # each with what stands in its place
        with suppress(KeyError, OSError):
            names = filter(None, (getpass.getuser(), os.environ.get("USER")))
            self._private |= dict.fromkeys(names, "<user>")
        if home := os.path.expanduser("~").rstrip("/"):
            self._private |= {home: "~", str(Path(home).resolve()): "~"}

    def learn_environment(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            self._learn_forms(value)
            if name != "PWD":  # the working folder
                self._learn_named(name, value)
            # A plain word may well stand in the code too, and the report would show it broken.
            is_suspect = not value.isalpha() or re.search("key|token|secret|pass", name.lower())
            if len(value) >= _UNMISTAKABLE and is_suspect:
                self._add_private(value)

    def learn_arguments(self, args: Iterable[str]) -> None:
        """`--api-key VALUE`, `--api-key=VALUE`, and `db.password=VALUE`."""
        option = ""
        for argument in args:
            self.learn_text(argument)
            name, equals, value = argument.partition("=")
            if equals:
                self._learn_pair(name, value, _UNMISTAKABLE)
            if option and not argument.startswith("--"):
                self._learn_pair(option, argument, _UNMISTAKABLE)
            option = argument if argument.startswith("-") and not equals else ""

    def learn_text(self, text: str, is_code: bool = False) -> None:
        """In code, only a quoted value counts: `password=args.password` holds none."""
        self._learn_forms(text)
        position = 0
        while found := _ASSIGNMENT.search(text, position):
            if found["quoted"] or not (is_code or found["bare"].isdigit()):  # as in a vocabulary
                self._learn_pair(found["name"], found["quoted"] or found["bare"], 2 * _UNMISTAKABLE)
            position = found.end("name")  # the value may hold assignments of its own

    def learn_file(self, path: Path) -> None:
        """A file of settings. All that a `.env` file holds is private."""
        try:
            if not path.is_file() or path.stat().st_size > _LARGEST_SETTINGS:
                return
            text = path.read_text()
        except (OSError, UnicodeError):
            return
        if is_dotenv(path):
            pairs = re.findall(r"^\s*(?:export\s+)?(\w+)\s*=\s*(.*?)(?:\s+#.*)?\s*$", text, re.M)
            variables = {name: value.strip("\"'") for name, value in pairs}
            self.learn_environment(variables)
            for value in variables.values():
                if len(value) >= _UNMISTAKABLE:
                    self._add_private(value)
        elif len(text.split()) == 1:  # such as ~/.cache/huggingface/token
            self._learn_named(path.stem, text.strip())
        self.learn_text(text, is_code=path.suffix == ".py")

    def in_code(self, text: str) -> str:
        """`text` without secrets. One that is a plain word stays where it is a name in the code."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            if secret.isidentifier() or secret.isdigit():
                pattern = rf"""(?:(?<=["'])|(?<=\S[:=])){secret}(?=["'@&;])"""
                if len(secret) >= 2 * _UNMISTAKABLE:
                    pattern = secret
            else:
                pattern = re.escape(secret)
            text = re.sub(pattern, HIDDEN, text)
        return text

    def in_prose(self, text: str) -> str:
        """`text` without anything secret or private."""
        if self._folder.name:
            text = text.replace(f"{self._folder}/", "")
        return self._replaced(text, self._private)

    def in_data(self, text: str) -> str:
        """A file of settings or of data, without secrets."""
        return self._replaced(text, {})

    def _replaced(self, text: str, private: dict[str, str]) -> str:
        stand_ins = dict.fromkeys(self._secrets, HIDDEN) | private
        patterns = []
        for word in sorted(stand_ins, key=len, reverse=True):
            if word in self._secrets and len(word) >= _UNMISTAKABLE:
                patterns.append(re.escape(word))
            elif word in text:  # only as a whole, but also straight after the flag -I
                patterns.append(rf"(?:(?<![^\W_])|(?<=-I)){re.escape(word)}(?![^\W_])")
        return re.sub("|".join(patterns) or "(?!)", lambda found: stand_ins[found[0]], text)

    def _learn_named(self, name: str, value: str) -> None:
        if _SECRET_NAME.search(_words(name)) or _MAYBE_SECRET_NAME.search(_words(name)):
            self._add_secret(value)

    def _learn_pair(self, name: str, value: str, shortest_if_unsure: int) -> None:
        """As `_learn_named`, where a key or a token is a secret only if it looks like one."""
        if value.isupper() and value.isidentifier() and "_" in value:  # the name of a variable
            return
        looks_random = re.fullmatch(r"[\w+/=-]+", value) and not re.fullmatch(r"[a-z_]+", value)
        if _SECRET_NAME.search(_words(name)) or (looks_random and len(value) >= shortest_if_unsure):
            self._learn_named(name, value)

    def _learn_forms(self, text: str) -> None:
        for found in _FORMS.finditer(text):
            value = found[found.lastgroup or 0]
            self._add_secret(value)
            self._add_secret(unquote(value))

    def _add_secret(self, value: str) -> None:
        is_switch = value.lower() in ("true", "false", "none", "null")
        is_placeholder = HIDDEN in value or re.fullmatch(r"\$?\{.*\}|%s", value)
        if len(value) >= _SHORTEST and not is_switch and not is_placeholder:
            self._secrets.update(_spellings(value))

    def _add_private(self, value: str) -> None:
        for spelling in _spellings(value):
            self._private.setdefault(spelling, HIDDEN)


def is_dotenv(path: Path) -> bool:
    return path.name.startswith(".env") or path.suffix == ".env"


def _words(name: str) -> str:
    """`apiKey`, `--api-key` and `API_KEY` all give "api_key"."""
    return "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()


def _spellings(value: str) -> Iterator[str]:
    """A value as it may stand in a message: plain, in a `repr` or two, in JSON, or in a URL."""
    data = value.encode(errors="surrogateescape")
    escaped = repr(value)[1:-1]
    yield from (value, escaped, repr(escaped)[1:-1], escaped.replace("'", "\\'"), repr(data)[2:-1])
    yield from (json.dumps(value)[1:-1], quote(data, safe=""), quote_plus(data))
    lines = (line.strip() for line in re.split(r"\n|\\n", value))
    yield from (line for line in lines if len(line) >= 2 * _UNMISTAKABLE)
