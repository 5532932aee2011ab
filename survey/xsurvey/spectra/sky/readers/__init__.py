"""One reader for each kind of input, which places its counts on the map."""
