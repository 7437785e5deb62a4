"""HTTP code that the tool server and the harness service share."""
