"""How the last agent on a node ended, and who was growing then."""

from typing import Literal, NamedTuple

from allocwatch.model.report import Report
from allocwatch.model.samples.incident import Suspect

#: After `reboot` and `reset` the node has booted. After `reset` and `killed` the agent had not
#: been stopped.
How = Literal["stopped", "killed", "reboot", "reset"]
#: Somebody has always grown a little. Less than this share of the node's memory names nobody.
_MIN_GROWTH = 0.01


class Ending(NamedTuple):
    how: How
    #: When this agent found out.
    noticed: float
    booted: float | None = None
    #: That agent's last interval, unless it was only stopped or left none.
    report: Report | None = None

    @property
    def grower(self) -> Suspect | None:
        """Who had grown most in five minutes."""
        if not (self.report and (memory := self.report.node.capacity.memory)):
            return None
        growers = (
            Suspect(bytes=growth, **each.identity())
            for each in self.report.consumers
            if each.kind != "other"
            if (growth := each.memory.growth_5m or 0) >= _MIN_GROWTH * memory
        )
        return max(growers, key=lambda each: each.bytes, default=None)
