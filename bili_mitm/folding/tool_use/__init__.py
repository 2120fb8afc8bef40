"""What a call and its result mean, whichever agent's tool it was: a command, an edit, a read."""
