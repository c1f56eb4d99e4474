"""Previews: a sample as a video, with its skeletons, depth, inputs and caption drawn on."""
