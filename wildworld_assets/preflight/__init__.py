"""`wildworld inspect` and `wildworld init`: looking into recordings before a run."""
