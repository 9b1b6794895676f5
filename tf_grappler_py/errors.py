"""The package's own errors."""

import difflib
from collections.abc import Iterable


class GrapplerError(Exception):
    """The base of every error that this package raises."""


class InvalidGraphError(GrapplerError, ValueError):
    """The graph is ill-formed, or lacks a node that the caller named."""


class OptionError(GrapplerError, ValueError):
    """An option has a value that cannot be used."""


class DeadlineError(GrapplerError, TimeoutError):
    """The optimizer ran past `meta_optimizer_timeout_ms`."""


class PassError(GrapplerError):
    """A pass failed while `fail_on_optimizer_errors` was set, or its result did not verify."""


class SourceError(GrapplerError, ValueError):
    """A file or folder does not hold a model that can be read."""


class DestinationError(GrapplerError, ValueError):
    """A model cannot be written where it was asked for."""


class CannotRunError(GrapplerError):
    """A model does not load here, would act outside the process, or ran past its time limit."""


class RejectedInputsError(CannotRunError):
    """A call of a model raised."""


class ResultsDifferError(GrapplerError):
    """The optimized model does not give the results of the original, so it was not written."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The sentence to append to an error about a misspelt name."""
    nearest = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0.4)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
