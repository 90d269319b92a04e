"""A demo whose answer is known: rendered scenes, a small model that knows them, and its error in metres."""
