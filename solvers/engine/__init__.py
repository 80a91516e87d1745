"""What a solver is, and the driver that runs one: stop rules, certificate and trace."""
