"""Converting untrusted files to text, images and table rows."""
