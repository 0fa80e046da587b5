"""The figures of the erosion experiment. Only `captions` and `umap_layout` load without Matplotlib."""
