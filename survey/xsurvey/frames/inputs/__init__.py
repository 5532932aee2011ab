"""Users' frames and pixel lists, read, checked and made sparse."""
