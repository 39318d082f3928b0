"""People's answers: the store, the one verdict of each image, sampling and audits."""
