"""One module for each cause of a slowdown. CONTRIBUTING.md says how to add one."""

from importlib import import_module

from allocwatch.model.felt import CAUSES, Cause
from allocwatch.model.judging.rule import Rule

RULES: dict[Cause, Rule] = {cause: import_module(f"{__name__}.{cause}").RULE for cause in CAUSES}
#: The others are a consumer's own limits.
HARM_CAUSES = tuple(cause for cause, rule in RULES.items() if rule.owed)
