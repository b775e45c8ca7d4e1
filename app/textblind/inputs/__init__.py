"""Reading and checking what users send: images and labels."""
