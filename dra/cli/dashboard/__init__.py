"""`dra dashboard`: a read-only web page with what `status` and `explain` know."""
