"""The tables that are about to run out, and who holds them."""

from allocwatch.model.report import Holder, TableShortage
from allocwatch.model.samples.sample import Sample
from allocwatch.model.thresholds import FULL


def shortages(sample: Sample) -> tuple[TableShortage, ...]:
    """The fullest first."""
    found = (
        TableShortage(
            resource=table.resource,
            at=table.at,
            used=table.used,
            limit=table.limit,
            holders=tuple(
                # The search for holders is older than the count.
                Holder(amount=min(amount, table.used), **usage.who.identity())
                for key, amount in sorted(table.holders.items(), key=lambda item: -item[1])
                if (usage := sample.consumers.get(key))
            ),
        )
        for table in sample.tables or ()
        if table.used >= FULL * table.limit > 0
    )
    return tuple(sorted(found, key=lambda each: -each.ratio))
