"""Models that are changed a little and solved again, with the solver's state kept between the solves."""
