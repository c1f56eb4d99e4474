"""Games that play and record themselves."""
