"""Stages, and the planning and batches that run them. Nothing here knows what a stage computes."""
