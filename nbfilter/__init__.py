"""A streaming mail filter with an online naive Bayes model in Redis."""
