"""Linear heads on embeddings and on regions, which a search and a run share."""
