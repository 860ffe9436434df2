"""Statistics of predicted risks and observed outcomes. Nothing here knows of models or files."""
