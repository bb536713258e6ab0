"""The files that triage writes, and keeping the user's secrets out of them. Start at outputs.py."""
