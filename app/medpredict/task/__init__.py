"""What a model takes in: its task and features, the names that they go by, and its warnings."""
