"""Samples as bytes on disk. docs/reference/recordings.md has the format."""
