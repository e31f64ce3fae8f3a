"""From a score to a verdict and its headers. No I/O."""

from nbfilter.policy.rules import Limits, Rules
from nbfilter.policy.senders import SenderList, plain_address
from nbfilter.policy.verdict import VERDICT_HEADERS, Action, Envelope, Verdict

__all__ = [
    "VERDICT_HEADERS",
    "Action",
    "Envelope",
    "Limits",
    "Rules",
    "SenderList",
    "Verdict",
    "plain_address",
]
