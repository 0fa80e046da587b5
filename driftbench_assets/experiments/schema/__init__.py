"""Does the wording of an output schema change the answers, and which wording should be shipped?

`variants` reads and rewords the schema, `sampling` asks the models, `analysis` decides the verdicts that
`model` declares, and `report` words them. `tuning` searches for a better wording.
"""
