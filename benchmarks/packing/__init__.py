"""How much of a cluster the default choices fill, on Alibaba's GPU trace of 2023."""
