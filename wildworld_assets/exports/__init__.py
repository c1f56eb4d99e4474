"""Writing the dataset out for trainers, and keeping what was written true to it.

`requests` is the way in. `release` and `clips` are written a session at a time by `stages`, and listed by
`indexes`. `webdataset`, `lerobot` and plug-ins' exports span sessions: they share `standalone`, record their
`contents`, and are corrected by `upkeep`.
"""
