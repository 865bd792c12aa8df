"""Why claims do not fit, and what would have to be released."""
