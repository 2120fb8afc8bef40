from bili_mitm.config.notices import notices

__all__ = ["notices"]
