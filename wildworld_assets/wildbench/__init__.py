"""WildBench: its clips, what a model is given, scoring, and the results."""
