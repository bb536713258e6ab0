"""Keeping secrets, and who ran the program, out of what triage writes.

A *secret* is a password, key or token. It is masked everywhere, in code too. Other *private* text,
such as the home folder or a variable's value, is masked in messages and in the report. In a
reproducer it stays, since the code would not run without it.
"""

import codecs
import getpass
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, quote_plus

from gpulib.triage.report import searching
from gpulib.triage.report.searching import UNMISTAKABLE

HIDDEN = "<hidden>"
_SHORTEST = 4  # characters of a secret; a shorter one would be found all over any text
_OPENING = 1 << 16  # bytes that are searched of a file that is not captured, or is not text
_MOST_SECRETS = 100  # in one file; with more it is a list of accounts
_WIDE_TEXT = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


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
            self._add_secrets(searching.secrets_by_form(value))
            if "=" in value:  # such as a connection string
                self.learn_text(value)
            if name != "PWD" and searching.may_name_a_secret(name):  # that is the working folder
                self._add_secrets([value])
            # A plain word may well stand in the code too, and the report would show it broken.
            is_suspect = not value.isalpha() or re.search("key|token|secret|pass", name.lower())
            if len(value) >= UNMISTAKABLE and is_suspect:
                self._add_private(value)

    def learn_arguments(self, args: Iterable[str]) -> None:
        """`--api-key VALUE`, `--api-key=VALUE`, and `db.password=VALUE`."""
        option = ""
        for argument in args:
            self.learn_text(argument)
            name, equals, value = argument.partition("=")
            if equals and searching.is_secret(name, value, UNMISTAKABLE):
                self._add_secrets([value])
            is_value = option and not argument.startswith("--")
            if is_value and searching.is_secret(option, argument, UNMISTAKABLE):
                self._add_secrets([argument])
            option = argument if argument.startswith("-") and not equals else ""

    def learn_text(self, text: str, is_code: bool = False) -> None:
        self._add_secrets(searching.secrets_in(text, is_code))

    def learn_file(self, path: Path) -> None:
        """The opening of a file that the program read. All that a `.env` file holds is private."""
        try:
            if not path.is_file():
                return
            with path.open("rb") as file:
                text = _legible(file.read(_OPENING))
        except OSError:
            return
        if is_dotenv(path):
            pairs = re.findall(r"^\s*(?:export\s+)?(\w+)\s*=\s*(.*?)(?:\s+#.*)?\s*$", text, re.M)
            variables = {name: value.strip("\"'") for name, value in pairs}
            self.learn_environment(variables)
            for value in variables.values():
                if len(value) >= UNMISTAKABLE:
                    self._add_private(value)
        elif len(text.split()) == 1 and searching.may_name_a_secret(path.stem):
            self._add_secrets([text.strip()])  # such as ~/.cache/huggingface/token
        self.learn_text(text, is_code=path.suffix == ".py")

    def in_code(self, text: str) -> str:
        """`text` without secrets. One that is a plain word stays where it is a name in the code."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            if secret.isidentifier() or secret.isdigit():
                pattern = rf"""(?:(?<=["'])|(?<=\S[:=>])){secret}(?=["'@&;<]|\ \w+=)"""
                if len(secret) >= 2 * UNMISTAKABLE:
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

    def in_file(self, content: bytes) -> bytes | None:
        """A file to capture, without secrets. None if it cannot be made safe."""
        if content.startswith(_WIDE_TEXT):
            return None
        if not is_text(content):  # a mask would break it
            opening = _legible(content[:_OPENING])
            self.learn_text(opening)
            known = (_encoded(each) for each in self._secrets if len(each) >= UNMISTAKABLE)
            is_safe = self.in_data(opening) == opening and not any(s in content for s in known)
            return content if is_safe else None
        text = _legible(content)
        found = set(searching.secrets_in(text))
        if len(found) > _MOST_SECRETS:
            return None
        self._add_secrets(found)
        return _encoded(self.in_data(text))

    def _replaced(self, text: str, private: dict[str, str]) -> str:
        stand_ins = dict.fromkeys(self._secrets, HIDDEN) | private
        patterns = []
        for word in sorted(stand_ins, key=len, reverse=True):
            if word not in text:
                continue
            if word in self._secrets and len(word) >= UNMISTAKABLE:
                patterns.append(re.escape(word))
            else:  # only as a whole, but also straight after the flag -I
                patterns.append(rf"(?:(?<![^\W_])|(?<=-I)){re.escape(word)}(?![^\W_])")
        if not patterns:
            return text
        return re.sub("|".join(patterns), lambda found: stand_ins[found[0]], text)

    def _add_secrets(self, values: Iterable[str]) -> None:
        for value in values:
            is_switch = value.lower() in ("true", "false", "none", "null")
            is_placeholder = HIDDEN in value or re.fullmatch(r"\$?\{.*\}?|%s", value)
            if len(value) >= _SHORTEST and not is_switch and not is_placeholder:
                self._secrets.update(_spellings(value))

    def _add_private(self, value: str) -> None:
        for spelling in _spellings(value):
            self._private.setdefault(spelling, HIDDEN)


def is_dotenv(path: Path) -> bool:
    return path.name.startswith(".env") or path.suffix == ".env"


def is_text(content: bytes) -> bool:
    """In UTF-8, Latin-1, Shift JIS or any other encoding that spells ASCII as ASCII does."""
    return b"\0" not in content


def _legible(content: bytes) -> str:
    """Text, byte for byte. Of anything else, such as UTF-16 or a pickle, what `strings` finds."""
    if not is_text(content):
        content = b"\n".join(re.findall(rb"[\t\r\n -~]{12,}", content.replace(b"\0", b"")))
    return content.decode(errors="surrogateescape")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _spellings(value: str) -> Iterator[str]:
    """A value as it may stand in a message: plain, in a `repr` or two, in JSON, or in a URL."""
    data = _encoded(value)
    escaped = repr(value)[1:-1]
    yield from (value, escaped, repr(escaped)[1:-1], escaped.replace("'", "\\'"), repr(data)[2:-1])
    yield from (json.dumps(value)[1:-1], quote(data, safe=""), quote_plus(data))
    yield data.decode("latin-1")
    lines = (line.strip() for line in re.split(r"\n|\\n", value))
    yield from (line for line in lines if len(line) >= 2 * UNMISTAKABLE)
