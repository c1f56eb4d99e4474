"""Scanning, seeking, cutting and encoding video: the only code that imports PyAV."""
