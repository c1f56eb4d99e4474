"""The assets, in a module for each subject, with the jobs that run only those."""
