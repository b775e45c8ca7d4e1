"""Other defenses against typographic attacks, rebuilt on textblind's tower so that all share the same weights."""
