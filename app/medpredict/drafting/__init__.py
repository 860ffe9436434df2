"""From a labelled file to the draft of a task file."""
