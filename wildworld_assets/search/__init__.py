"""Finding moments by what they show: the model, the stage that embeds frames, and the index over all sessions."""
