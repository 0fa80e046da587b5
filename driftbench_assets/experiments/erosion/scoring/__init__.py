"""What gives a subject its score: rules, the user's scorers, the margin and the judge."""
