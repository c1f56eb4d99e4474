"""From a capture to kept samples: measuring, alignment, rules, checks, exclusions, splits and copies."""
