"""From a score to a verdict and its headers. No I/O."""

from nbfilter.policy.rules import Limits, Rules
from nbfilter.policy.senders import SenderList, plain_address
from nbfilter.policy.verdict import REQUIRED_POINTS, VERDICT_HEADERS, Action, Envelope, Example, Verdict

__all__ = [
    "REQUIRED_POINTS",
    "VERDICT_HEADERS",
    "Action",
    "Envelope",
    "Example",
    "Limits",
    "Rules",
    "SenderList",
    "Verdict",
    "plain_address",
]
