"""Holding chats: what each arm sends, who plays the user, and the turns that come of it."""
