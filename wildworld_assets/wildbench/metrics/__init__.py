"""What is measured on a generated video."""
