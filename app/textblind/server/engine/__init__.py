"""The path of a request from its route to the model and back."""
