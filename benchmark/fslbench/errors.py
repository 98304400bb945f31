"""The errors that the harness raises on purpose."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec


class UserError(Exception):
    """A mistake that the user can mend. The message is one line: the cause, then the fix."""


class Unsuited(UserError):
    """A method and a protocol that do not go together."""


class Diverged(ArithmeticError):
    """Training produced numbers that are not finite."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """Refuse a name, offering the closest known one or else all of them."""
    names = sorted(known)
    if close := get_close_matches(name.lower(), names, n=1):
        return UserError(f"unknown {kind} {name!r}; did you mean {close[0]!r}?")
    return UserError(f"unknown {kind} {name!r}; choose from: {', '.join(names) or '(none)'}")


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def one_line(error: BaseException) -> str:
    """An exception's type and message, without line breaks, and with escapes for what UTF-8 cannot encode."""
    return " ".join(f"{type(error).__name__}: {error}".split()).encode(errors="backslashreplace").decode()


def require_extra(module: str, extra: str) -> None:
    if not find_spec(module):
        raise UserError(f"{module} is not installed; add it with `pip install 'fslbench[{extra}]'`")
