"""Text to unit vectors: chunking, encoding and a cache."""
