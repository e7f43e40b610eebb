"""A row says who runs, what is compared, and what that must reach."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace

_RELATIONS = {"at least": operator.ge, "over": operator.gt, "at most": operator.le, "under": operator.lt}
_FORMATS = {"times": "{:.2f}×", "share": "{:.1%}", "ms": "{:.1f} ms", "percent": "{:.1f}%", "MB": "{:.0f} MB"}
_GOALS = {"times": "{:g}×", "share": "{:.0%}", "ms": "{:g} ms", "percent": "{:g}%", "MB": "{:g} MB"}

DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


@dataclass(frozen=True)
class Contestant:
    name: str
    count: int
    trial: Callable
    setups: list = field(default_factory=list)

    def run(self, trial):
        setup = {"setup": self.setups[0]} if self.setups else {}
        return self.trial(trial, trial.stage.scaled(self.count), **setup)

    def in_every_setup(self):
        return [replace(self, name=f"{self.name} [{setup.name}]", setups=[setup]) for setup in self.setups]


@dataclass(frozen=True)
class Row:
    title: str
    contestants: list
    comparisons: list
    by_default: bool = True


@dataclass(frozen=True)
class Comparison:
    label: str
    ours: list
    """Contestants, of whom the highest figure counts."""
    beside: list | float | None = None
    """Contestants likewise, or a fixed figure, or nothing."""
    goal: tuple | None = None
    """Such as ("at least", 5). Without one the figure is only shown."""
    figure: str = "per_second"
    unit: str = "times"
    inverse: bool = False
    """Turns a ratio of rates into one of times."""

    def judge(self, medians):
        """None unless all its contestants ran, since the best of some is not the best."""
        rivals = self.beside if isinstance(self.beside, list) else []
        if not {*self.ours, *rivals} <= medians.keys():
            return None

        def highest(names):
            return max((medians[name][self.figure], name) for name in names)

        ours, our_name = highest(self.ours)
        theirs, their_name = highest(rivals) if rivals else (self.beside, None)
        value = ours if theirs is None else theirs / ours if self.inverse else ours / theirs
        relation, bound = self.goal or (None, None)
        return {
            "label": self.label,
            "figure": self.figure,
            "ours": [our_name, ours],
            "beside": [their_name, theirs],
            "value": value,
            "shown": _FORMATS[self.unit].format(value),
            "target": self.goal and f"{relation} {_GOALS[self.unit].format(bound)}",
            "met": self.goal and _RELATIONS[relation](value, bound),
        }
