"""The cluster as a scheduling cycle sees it, its transactions, and indexes over it."""
