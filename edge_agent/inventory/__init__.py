"""The one notion of a device: which addresses are whose, which networks are the site's, and who is there."""
