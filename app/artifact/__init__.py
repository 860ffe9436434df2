"""A fitted model with its card, and the file in which training hands it to serving."""

from app.artifact.artifact import Artifact, Model, version_of
from app.artifact.store import BUNDLED, load, path_in, save

__all__ = ["BUNDLED", "Artifact", "Model", "load", "path_in", "save", "version_of"]
