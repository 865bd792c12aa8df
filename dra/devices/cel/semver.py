"""Semantic versions (semver.org, 2.0.0), as device attributes hold them."""

import re
from dataclasses import dataclass, field
from functools import total_ordering
from typing import Self

_NUMBER = r"0|[1-9][0-9]{0,19}"
_IDENTIFIERS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_IDENTIFIERS}))?(?:\+({_IDENTIFIERS}))?"
)


@total_ordering
@dataclass(frozen=True, slots=True)
class Semver:
    """A version. Build metadata is kept for display, and plays no part in any comparison."""

    major: int
    minor: int
    patch: int
    prerelease: tuple[int | str, ...] = ()
    build: str = field(default="", compare=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the strict form, or raise ValueError."""
        found = _VERSION.fullmatch(text)
        if found is None:
            raise ValueError(f"{text[:64]!r} is not a semantic version such as 1.2.3")
        major, minor, patch, prerelease, build = found.groups("")
        labels = prerelease.split(".") if prerelease else []
        return cls(
            _number(major),
            _number(minor),
            _number(patch),
            tuple(_number(label) if label.isdigit() else label for label in labels),
            build,
        )

    @classmethod
    def parse_loosely(cls, text: str) -> Self:
        """Also accept a leading "v", leading zeros and a missing minor or patch number."""
        parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        # Kubernetes reads "1.2.-rc" as "1.2.0-rc".
        parts = [f"0{part}" if re.match(r"[^0-9].", part) else part for part in parts]
        return cls.parse(".".join([*parts, "0", "0"][:3]))

    def __str__(self) -> str:
        text = f"{self.major}.{self.minor}.{self.patch}"
        if self.prerelease:
            text += "-" + ".".join(map(str, self.prerelease))
        return f"{text}+{self.build}" if self.build else text

    def __lt__(self, other: "Semver") -> bool:
        if not isinstance(other, Semver):
            return NotImplemented
        return self._precedence() < other._precedence()

    def _precedence(self) -> tuple[object, ...]:
        labels = tuple((isinstance(label, str), label) for label in self.prerelease)
        return self.major, self.minor, self.patch, not labels, labels


def _number(digits: str) -> int:
    if not re.fullmatch(_NUMBER, digits) or int(digits) >= 2**64:
        raise ValueError(f"{digits[:64]!r} in a version has a leading zero or is too large")
    return int(digits)
