"""Frozen versions of the dataset: making, opening, comparing and exporting them."""
