"""What happened in a whole recording."""
