"""What a model takes in: its task and features, and how names and columns are matched to them."""
