"""Looking at samples by eye."""
