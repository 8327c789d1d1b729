"""Space codecs, the observation filter and networks."""
