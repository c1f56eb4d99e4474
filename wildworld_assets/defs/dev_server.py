"""`dagster dev`, without two warnings that `wildworld ui` leaves its user nothing to do about."""

import logging
import warnings
from importlib.metadata import entry_points

if __name__ == "__main__":
    warnings.filterwarnings("ignore", message="Function `dev_command` is superseded")
    # In a checkout. That file has been copied to the Dagster home, so it is in force after all.
    logging.getLogger("dagster").addFilter(
        lambda record: not record.getMessage().startswith("Found a dagster instance configuration value")
    )
    entry_points(group="console_scripts")["dagster"].load()()
