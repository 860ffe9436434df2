"""From labelled rows to a model with its card, and from a model to how well it does."""
