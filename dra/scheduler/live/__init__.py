"""The running scheduler: watches, the loop, bindings, evictions, events and spans."""
