"""Errors whose message is written for the person who runs the command."""

from pydantic import ValidationError

_MOST_PROBLEMS = 5


class InputError(Exception):
    """Bad input or an unusable cluster. The message names the cause and a remedy."""


def describe_invalid(error: ValidationError) -> str:
    """Name each bad field and what is wrong with it. Values are left out: they may be secret."""
    problems = [
        f"{_field_path(problem['loc'])}: {_message(problem['type'], problem['msg'])}"
        for problem in error.errors()[:_MOST_PROBLEMS]
    ]
    if error.error_count() > _MOST_PROBLEMS:
        problems.append(f"and {error.error_count() - _MOST_PROBLEMS} more")
    return "; ".join(problems)


def exception_text(error: BaseException) -> str:
    """`str(error)` for an exception that someone else's code raised. Never raises."""
    try:
        return describe_invalid(error) if isinstance(error, ValidationError) else str(error)
    except BaseException as failure:  # Its `__str__` is their code too.
        return f"(its __str__ raised {type(failure).__name__})"


def _message(kind: str, given: str) -> str:
    if kind == "model_type":  # Pydantic names our class.
        return "Input should be a valid dictionary"
    return given.removeprefix("Value error, ")


def _field_path(location: tuple[int | str, ...]) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return path.removeprefix(".") or "(top level)"
