"""The full-text index over the archive, and what a search may reach. `ranking` orders what it finds."""
