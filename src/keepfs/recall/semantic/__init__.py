"""Recall by meaning. Imported only when a mode asks for it, since it needs numpy and a model."""
