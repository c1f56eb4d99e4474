"""Each kind of recording, read into the same four tables."""
