"""Footage that sessions share: finding it (`matching`, `index`), and choosing the one copy that is used (`claims`)."""
