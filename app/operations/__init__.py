"""What every interface calls: HTTP routes, jobs and the command line."""
