"""A simulated user: a second model that pursues a goal, and may end the chat."""
