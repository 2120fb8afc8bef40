"""Removes from the archive what the user wants gone: conversations, by name or by age, and single secrets.

It all runs beside a live proxy, so it reads without the write lock and changes rows in transactions of milliseconds.
"""
