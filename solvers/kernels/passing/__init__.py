"""Message passing over the edges of a graph with cycles."""
