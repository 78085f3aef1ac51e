"""Published facts about the licensed datasets."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Counts:
    clips: int
    subjects: int
    classes: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        classes = ", ".join(f"{count} {label}" for label, count in self.classes.items())
        return f"{self.clips} clips of {self.subjects} subjects" + f" ({classes})" * bool(classes)


def _three_classes(subjects: int, negative: int, positive: int, surprise: int) -> Counts:
    classes = {"negative": negative, "positive": positive, "surprise": surprise}
    return Counts(sum(classes.values()), subjects, classes)


@dataclass(frozen=True)
class Facts:
    title: str
    fps: float
    default_protocol: str
    subject_digits: int
    published: dict[str, Counts]  # by protocol
    barred: frozenset[int] | None = frozenset()  # subjects never to be shown; None if only the licensee knows
    credit: str = ""  # the mark that a shown face must carry


_CASME3_BARRED = """
    1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 22 24 27 28 29 33 35 37 40 42 43 47 52 53 56 60 61 62
    63 65 67 70 72 74 77 78 81 84 87 90 93 94 95 97 98 99 101 109 110 111 112 113 114 116 118 120 121 129 130
    131 134 135 142 147 153 155 157 160 163 164 165 166 167 168 171 172 173 174 175 177 178 179 180 182 183
    185 188 190 191 196 198 199 200 203 204 206 210 212
"""

CATALOGUE = {
    "casme2": Facts(
        "CASME II", fps=200, default_protocol="megc", subject_digits=2,
        published={
            "megc": _three_classes(24, 88, 32, 25),
            "five-class": Counts(246, 26),
            "five-class, 2019": Counts(249, 26),
            "all": Counts(255, 26),
        },
        barred=frozenset({12, 22}), credit="©Xiaolan Fu",
    ),
    "smic": Facts(
        "SMIC-HS", fps=100, default_protocol="megc", subject_digits=2,
        published=dict.fromkeys(["megc", "five-class", "all"], _three_classes(16, 70, 51, 43)),
    ),
    "samm": Facts(
        "SAMM", fps=200, default_protocol="megc", subject_digits=3,
        published={
            "megc": _three_classes(28, 92, 26, 15),
            "five-class": Counts(136, 27),
            "all": Counts(159, 29),
        },
        barred=None,
    ),
    "casme3": Facts(
        "CAS(ME)³ part A", fps=30, default_protocol="all", subject_digits=3,
        published={"all": Counts(860, 94)},
        barred=frozenset(map(int, _CASME3_BARRED.split())),
    ),
}  # fmt: skip
