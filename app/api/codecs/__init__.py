"""Request bodies to rows of numbers, and scores to reply bodies."""
