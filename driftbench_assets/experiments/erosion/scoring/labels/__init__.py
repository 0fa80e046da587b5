"""People's labels of judged turns: drawing the sheet, reading it back, and the judge's agreement with it."""
