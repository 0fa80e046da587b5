"""DriftBench: context erosion and schema-wording experiments on language models."""
