"""The document model, its renderers and the look of figures. What an experiment says belongs with it."""
