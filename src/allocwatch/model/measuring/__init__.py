"""What was used and lost in one interval, against the budgets. It accuses nobody."""
