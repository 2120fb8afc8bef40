"""What bili knows of a model: its window and cache rules, the budget that follows, and how it counts tokens."""
