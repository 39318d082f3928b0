"""A run: a reproducible experiment that saves each step in its folder."""

from odstkit.runs.result import RunResult  # Defining it lets `Result.of` open a run.
