"""A job: a command and all its options. `dkmeans --help` imports this module, so it imports nothing heavy."""

from dataclasses import dataclass
from typing import Any

from dkmeans.errors import OptionError
from dkmeans.options.declaration import options_of
from dkmeans.options.declaration import spell as spell
from dkmeans.options.fitting import FitOptions
from dkmeans.options.jobs import RunOptions, TaskOptions
from dkmeans.options.reading import InputOptions


@dataclass(frozen=True)
class Job(RunOptions, InputOptions, FitOptions, TaskOptions):
    """One fit, sweep or prediction."""

    def __post_init__(self) -> None:
        for name in ("input", "output", "model" if self.command == "predict" else "k"):
            if not getattr(self, name):
                raise OptionError(f"A {self.command} job needs {spell(name)}.")
        for name, option in OPTIONS.items():
            if self.command not in option.commands and getattr(self, name) != option.default:
                raise OptionError(f"A {self.command} job does not take {spell(name)}.")
        if self.command == "fit" and isinstance(self.k, tuple) and len(self.k) > 1:
            raise OptionError("A fit takes one K, or auto; to compare several, use sweep.")
        if self.workers and self.scheduler:
            raise OptionError("Give --workers or --scheduler, not both.")

    @property
    def sweeps(self) -> bool:
        return self.command == "sweep" or self.k == "auto"

    def given(self, role: str) -> dict[str, Any]:
        """The options of one role that differ from their defaults."""
        return {
            name: getattr(self, name)
            for name, option in OPTIONS.items()
            if option.role == role and getattr(self, name) != option.default
        }


# In the order of the help, where these two close their section.
OPTIONS = dict(sorted(options_of(Job).items(), key=lambda item: item[0] in ("seed", "report")))
