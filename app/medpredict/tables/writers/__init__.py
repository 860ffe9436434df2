"""One writer for each format that a scored file can have."""
