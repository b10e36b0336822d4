"""Images and annotation formats, read into one kind of record."""
