"""Samples in the layout of the released dataset."""
