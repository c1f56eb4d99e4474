"""The datasets of other tools, in which each episode is a session."""
