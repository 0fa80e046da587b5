"""Statistics and verdicts over scored chats. `catalogue` lists the analyses, one for each asset."""
