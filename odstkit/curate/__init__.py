"""A live search: it refits a linear head on cached embeddings after every page of answers."""

from odstkit.curate.result import SearchResult  # Defining it lets `Result.of` open a search.
