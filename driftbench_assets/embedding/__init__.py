"""Text to unit vectors: chunking, encoding and a cache.

What the vectors are compared with, such as a corpus's centroid, belongs to an experiment.
"""
