"""Getting a message to people: by mail, in their inbox, or on a channel."""
