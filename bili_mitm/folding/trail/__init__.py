"""The notes that bili itself takes on folded items: the dialogue, a log of calls, and the tasks."""
