"""What a study consists of: its steps, which are stale, and what they need."""
