"""The dataset's statistics and the review page: `summary` tallies a session, and `statistics` adds them up."""
