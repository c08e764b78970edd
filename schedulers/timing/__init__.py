"""When things are due. Pure functions, with no Django."""
