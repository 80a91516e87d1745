"""Message passing on graphs with cycles: how sites are laid out, ordered and swept."""
