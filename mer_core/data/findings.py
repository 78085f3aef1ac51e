"""What was noticed while reading a dataset, and what was done about it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    clip: str  # a clip's id, or a dataset's name for what concerns all of it
    problem: str
    action: str  # what was done about it
    remedy: str  # how to have it otherwise
    fatal: bool = False

    @classmethod
    def fault(cls, where: str, problem: object, remedy: str) -> Finding:
        return cls(where, str(problem), "stops every run", remedy, fatal=True)

    @classmethod
    def bad_clip(cls, clip: str, problem: object, remedy: str = "Put it right") -> Finding:
        return cls.fault(clip, problem, f'{remedy}, or leave the clip out with --exclude "{clip}"')

    @classmethod
    def bad_line(cls, sheet: str, line: int, empty: Sequence[str]) -> Finding:
        problem = f"it has no {' and no '.join(empty)}"
        return cls.fault(f"{sheet}, line {line}", problem, "Complete or remove the row")

    def __str__(self) -> str:
        return f"{self.clip}: {self.problem}; {self.action}. {self.remedy}."
