"""Stages, receipts, the output folder, and the planning and batches that keep it up to date."""
