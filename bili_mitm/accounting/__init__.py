"""What requests cost, and what they would have cost without bili."""
