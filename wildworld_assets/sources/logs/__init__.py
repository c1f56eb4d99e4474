"""Logs and sheets as rows of `engine_states`."""
