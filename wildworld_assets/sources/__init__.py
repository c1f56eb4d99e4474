"""Finding recordings in a capture root, and reading each kind into the same few tables."""
