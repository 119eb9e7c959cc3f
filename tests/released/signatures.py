"""The public names of the library, with the arguments and attributes that each one has."""

import importlib
import inspect

LEARNERS = "aggregated contrastive fourier generative information langevin linear regression votes"
MODULES = [
    "pbtools",
    *(f"pbtools.{name}" for name in ("bounds", "datasets", "networks", "models", "experiments")),
    "pbtools.grading",
    *(f"pbtools.learners.{name}" for name in LEARNERS.split()),
]


def public_objects():
    """Each public name, and each public attribute of a public class, by its dotted path."""
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", value
            if inspect.isclass(value) and not issubclass(value, Exception):
                for member in dir(value):
                    if not member.startswith("_") and member not in ("count", "index"):
                        yield f"{module.__name__}.{name}.{member}", getattr(value, member)


def format_arguments(value):
    """Such as ["x", "y=None", "*seed=0"], where a star marks a keyword-only argument."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + f"={p.default!r}" * (p.default is not p.empty)
        for p in inspect.signature(value).parameters.values()
    ]
