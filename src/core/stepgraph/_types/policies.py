"""How a node is retried, timed out and traced, and how runs share a thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, get_args

_BUGS = (
    ArithmeticError,
    ImportError,
    LookupError,
    NameError,
    OSError,
    ReferenceError,
    RuntimeError,
    StopAsyncIteration,
    StopIteration,
    SyntaxError,
    TypeError,
    ValueError,
)


def default_retry_on(error: Exception) -> bool:
    """Retry what may be passing trouble; not a bug, and not an HTTP error below 500."""
    if isinstance(error, ConnectionError):
        return True
    origins = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
    if origins & {("httpx", "HTTPStatusError"), ("requests", "HTTPError")}:
        response = getattr(error, "response", None)
        return response is None or bool(response.status_code >= 500)
    if origins & {("requests", "ConnectionError"), ("requests", "Timeout")}:
        return True
    return not isinstance(error, _BUGS)


class RetryPolicy(NamedTuple):
    """When to try a node again. Waits are in seconds, and never exceed ``max_interval``."""

    initial_interval: float = 0.5
    """The wait before the second attempt."""
    backoff_factor: float = 2.0
    """Each wait is this many times the one before."""
    max_interval: float = 128.0
    max_attempts: int = 3
    """The first one counts."""
    jitter: bool = True
    """Whether each wait varies by up to a second."""
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = default_retry_on
    """The exceptions to retry, or a function that says so of one."""


def retry_policies(given: RetryPolicy | Sequence[RetryPolicy] | None) -> tuple[RetryPolicy, ...]:
    """None, one policy or several, as a tuple."""
    policies = tuple(given or ()) if given is None or type(given) in (list, tuple) else (given,)
    for policy in policies:
        if not isinstance(policy, RetryPolicy):
            raise TypeError(f"retry_policy takes a RetryPolicy or a list of them, not {given!r:.80}.")
        rule = policy.retry_on
        kinds = rule if isinstance(rule, (list, tuple, set)) else [rule]
        if not (callable(rule) or all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds)):
            raise TypeError(f"retry_on takes an exception class, a list of them or a function, not {rule!r:.80}.")
        if min(policy.initial_interval, policy.backoff_factor, policy.max_interval, policy.max_attempts - 1) < 0:
            raise ValueError("A RetryPolicy needs max_attempts of at least 1, and no negative interval or factor.")
    return policies  # type: ignore[return-value]


def _seconds(name: str, value: float | timedelta | None) -> float | None:
    if value is None:
        return None
    seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
    if not seconds > 0:
        raise ValueError(f"{name} must be greater than 0, not {value!r}.")
    return seconds


@dataclass(frozen=True, kw_only=True, slots=True)
class TimeoutPolicy:
    """Limits on one attempt: its whole length, and its longest stretch without progress.

    ``runtime.heartbeat()`` is always progress. With ``refresh_on="auto"``, so are stream
    chunks, steps of subgraphs, calls of ``@task`` functions and model callbacks.
    """

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"

    @classmethod
    def coerce(cls, value: float | timedelta | TimeoutPolicy | None) -> TimeoutPolicy | None:
        """A checked policy in seconds. A bare duration is a ``run_timeout``."""
        if value is None:
            return None
        policy = value if isinstance(value, TimeoutPolicy) else cls(run_timeout=value)
        if policy.run_timeout is None and policy.idle_timeout is None:
            raise ValueError("A TimeoutPolicy needs run_timeout, idle_timeout or both.")
        if policy.refresh_on not in ("auto", "heartbeat"):
            raise ValueError(f"refresh_on must be 'auto' or 'heartbeat', not {policy.refresh_on!r}.")
        return cls(
            run_timeout=_seconds("run_timeout", policy.run_timeout),
            idle_timeout=_seconds("idle_timeout", policy.idle_timeout),
            refresh_on=policy.refresh_on,
        )


Timeout = float | timedelta | TimeoutPolicy | None
Retries = RetryPolicy | Sequence[RetryPolicy] | None


@dataclass(frozen=True, kw_only=True)
class TracePolicy:
    """What a node's own run shows to LangChain's callbacks and tracers. Runs inside it or around it are not affected.

    Each function takes the node's input, or what it returned, and gives what is recorded in its place.
    """

    process_inputs: Callable[[Any], Any] | None = None
    process_outputs: Callable[[Any], Any] | None = None


def omit_payload(_value: Any) -> dict[str, Any]:
    """For a ``TracePolicy`` that records nothing of a value."""
    return {}


IfBusy = Literal["reject", "wait", "interrupt"]
LEASE = 30.0
"""In seconds."""
_LONGEST_LEASE = 366 * 86_400


def check_if_busy(given: IfBusy | None) -> IfBusy | None:
    """The policy, if it is one."""
    if given is not None and given not in get_args(IfBusy):
        raise ValueError(f"if_busy must be 'reject', 'wait' or 'interrupt', not {given!r:.80}.")
    return given


def seconds_of_lease(given: float | timedelta) -> float:
    """The length of a lease."""
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not (isinstance(seconds, (int, float)) and 0 < seconds <= _LONGEST_LEASE):
        raise ValueError(f"lease must be a number of seconds above 0, and at most a year, not {given!r:.80}.")
    return seconds
