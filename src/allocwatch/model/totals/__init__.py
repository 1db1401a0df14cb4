"""What outlasts one report: counters and episodes."""
