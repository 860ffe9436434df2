"""How good some risks are for the outcomes that followed. Nothing here knows of models or files."""
