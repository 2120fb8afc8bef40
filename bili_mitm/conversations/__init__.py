"""Which conversation a request continues, and storing what it adds."""
