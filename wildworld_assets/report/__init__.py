"""The dataset's statistics, and their page."""
