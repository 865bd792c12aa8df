"""`-f` and `-o`, for the commands that answer a question."""

import os
from enum import StrEnum
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

_FILE_FLAGS = ("-f", "--filename")


class Format(StrEnum):
    """The values of `-o`."""

    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("-o", "--output", help="The form of the answer.")]
_FILES = typer.Option(
    *_FILE_FLAGS,
    metavar="PATH...",
    help="Manifests or `kubectl get` output: files, folders, or - for standard input. Repeatable.",
)
Files = Annotated[list[str], _FILES]
OptionalFiles = Annotated[list[str] | None, _FILES]


class TakesFiles(TyperCommand):
    """Reads `-f a b`, which is what a shell makes of `-f *.yaml`, as `-f a -f b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [param for param in self.params if isinstance(param, TyperOption)]
        with_value = {flag for option in options if not option.is_flag for flag in option.opts}
        wanted = sum(isinstance(param, TyperArgument) for param in self.params)
        more_files: list[int] = []
        flag, awaits_value = "", False
        for position, word in enumerate(args):
            if awaits_value:
                awaits_value = False
            elif word.startswith("-") and word != "-":
                flag, awaits_value = word, word in with_value
            elif flag.startswith(_FILE_FLAGS):
                more_files.append(position)
            else:
                wanted -= 1
        # In `explain -f a b POD`, the last word is the command's own argument, unless it is a path.
        if more_files and _is_path(args[more_files[-1]]):
            wanted = 0
        flagged = set(more_files[:-wanted] if wanted > 0 else more_files)
        words = [f"--filename={word}" if at in flagged else word for at, word in enumerate(args)]
        return super().parse_args(ctx, words)


def _is_path(word: str) -> bool:
    """A bare word stays a pod's name, even beside a folder of that name."""
    return (
        word == "-"
        or word.startswith(("/", "."))
        or word.endswith("/")
        or (word.lower().endswith((".yaml", ".yml", ".json")) and os.path.exists(word))  # noqa: PTH110
    )
