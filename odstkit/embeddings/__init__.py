"""Embeddings: computed once for each image and encoder, kept in the cache by content, and searched by similarity."""

from odstkit.embeddings.embedder import Embedder, embedder_for
from odstkit.embeddings.features import Features
