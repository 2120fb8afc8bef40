"""Format 1, which bili 0.1.0 wrote. Nothing is older, and a new archive is made in the newest format."""

revision, down_revision = "1", None
