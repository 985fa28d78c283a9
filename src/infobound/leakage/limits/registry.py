"""The one list of upper limits. Each target takes the lowest of those that hold for it."""

from infobound.leakage.limits.base import UpperLimit
from infobound.leakage.limits.named_values import NamedValues
from infobound.leakage.limits.whole_trace.limit import WholeTrace

LIMITS: list[type[UpperLimit]] = [WholeTrace, NamedValues]
