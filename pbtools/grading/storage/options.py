"""The options that affect marks. An output directory stores them, so each run uses the same."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from pbtools.grading.execution.limits import Limits
from pbtools.grading.storage.state import StateStore


@dataclass(frozen=True)
class Options:
    solutions: Path | None = None  # None for solutions/ of the checkout
    limits: Limits = field(default_factory=Limits)

    def __str__(self) -> str:
        default_limits = asdict(Limits())
        parts = [f"--solutions {self.solutions}"] if self.solutions else []
        for name, value in asdict(self.limits).items():
            if value != default_limits[name]:
                parts.append(f"--time-limit {value:g}" if name == "seconds" else f"{name}={value}")
        return " ".join(parts)


def load_options(store: StateStore) -> Options:
    if not (saved := store.load("options")):
        return Options()
    solutions = Path(saved["solutions"]) if saved["solutions"] else None
    return Options(solutions, Limits(**saved["limits"]))


def save_options(options: Options, store: StateStore) -> None:
    solutions = str(options.solutions.resolve()) if options.solutions else None
    store.save("options", {"solutions": solutions, "limits": asdict(options.limits)})
