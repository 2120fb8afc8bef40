"""What bili knows of each agent's habits, whichever API the agent speaks."""
