"""The figures that a run finds, each with the promise that it is held to."""

from dataclasses import dataclass

MOST_GROWTH = 10
"""By this many percent a worker's memory may grow once it is warm."""


@dataclass(frozen=True)
class Figure:
    name: str
    value: object
    promise: str = ""
    kept: bool = True


class Findings:
    def __init__(self):
        self.figures = []

    def note(self, name, value):
        self.figures.append(Figure(name, value))

    def exactly(self, name, value, wanted):
        self.figures.append(Figure(name, value, f"= {wanted}", value == wanted))

    def at_most(self, name, value, most):
        self.figures.append(Figure(name, value, f"≤ {most}", value <= most))

    def at_least(self, name, value, least):
        self.figures.append(Figure(name, value, f"≥ {least}", value >= least))
