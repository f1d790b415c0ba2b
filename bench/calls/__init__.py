"""Timings of the public calls. Each module is a topic, whose `comparisons(data_folder)` yields `Comparison`s."""
