"""Changes single values in a user's config files, and takes the changes back. All else keeps its bytes.

A copy of this package outlives bili, to remove a plugin that was left behind. So it imports only `launchers.jsonc` of
bili's, and names its own modules relatively.
"""
