"""`make bench`. docs/performance.md describes the method and holds the figures."""
