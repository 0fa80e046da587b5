"""One reader for each format: a module for a kind of file, or a function for a form of message."""
