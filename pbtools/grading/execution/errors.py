"""Exceptions raised while student code is executed."""

from pbtools.errors import PBToolsError


class MarkingError(Exception):
    """The machine or the lab caused the failure, so the submission gets no score and is retried."""


class SandboxStartError(MarkingError):
    """A sandbox backend could not apply its restrictions. No student code was executed."""


class SandboxUnavailableError(PBToolsError):
    """Student code must be executed, a sandbox is required, and no backend works."""


class KernelTerminatedError(Exception):
    """Student code crashed the kernel or exceeded a limit. The message completes "Your code …"."""
