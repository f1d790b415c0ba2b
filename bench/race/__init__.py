"""The race: time to the same accuracy, against the fastest peer on each problem."""
