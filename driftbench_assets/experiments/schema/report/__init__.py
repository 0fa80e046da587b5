"""The schema experiment's findings, figures and sections of the report, from tables alone."""
