"""A model joined to its active circuit: what the classifier and the chat model have in common."""
