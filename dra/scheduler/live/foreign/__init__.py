"""Foreign pods: those of other schedulers, whose claims we allocate and which we never bind."""
