"""Reading chats that were recorded elsewhere: their layouts, their order and their repeats."""
