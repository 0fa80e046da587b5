"""Replays: a candidate is asked for each recorded assistant message, on the recorded history."""
