"""Dagster's side: assets, checks, jobs, sensors, resources and the one-shot runner."""

import warnings

import dagster as dg

# Checks per partition are a preview feature. The dependency's upper bound is what guards against a change.
warnings.filterwarnings("ignore", category=dg.PreviewWarning)
warnings.filterwarnings("ignore", category=dg.BetaWarning)
