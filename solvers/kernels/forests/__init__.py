"""Dynamic programming on chains and trees."""
