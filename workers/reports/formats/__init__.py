"""One module a format, named for its extension and loaded only when used.

Each has `write(content, folder)`, which yields the files that it made, with what to add to each one's name.
"""
