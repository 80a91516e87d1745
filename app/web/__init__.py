"""The HTTP service: its server, access rules, routes and playground."""
