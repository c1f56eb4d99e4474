"""Captions of segments and samples, from templates or a model, and what a model's would cost."""
