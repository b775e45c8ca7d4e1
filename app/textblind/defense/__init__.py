"""The lexical circuit, and the edits that it makes to attention."""
