"""From the documents in people's files to the objects that a cluster would hold."""
