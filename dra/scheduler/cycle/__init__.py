"""A group of pods in, a Plan out, and the executor that carries it out."""
