"""Extra processes that speak HTTP for one model."""
