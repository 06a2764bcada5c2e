"""The result of one check."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CheckResult:
    subject: str
    detail: str
    fix: str = ""  # set if and only if the check failed

    @property
    def failed(self) -> bool:
        return bool(self.fix)
