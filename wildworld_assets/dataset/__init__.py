"""The dataset as a model takes it: `open_dataset`, windows, and their camera and state arrays."""
