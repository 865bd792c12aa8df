"""Making room for a pod by evicting others."""
