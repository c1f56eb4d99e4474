"""Settings: the thresholds file, environment variables, and the limits on what we parse."""
