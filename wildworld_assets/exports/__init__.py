"""Writing the dataset out for trainers."""
