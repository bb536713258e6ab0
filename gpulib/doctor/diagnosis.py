"""What a probe finds, and what is made of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Facts = dict[str, Any]  # {"error": why} from a probe that failed


@dataclass(frozen=True)
class Diagnosis:
    check: str
    verdict: str  # "ok", "note", "warning" or "broken"
    finding: str
    cure: str | None = None


def dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))


def brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.600}"
