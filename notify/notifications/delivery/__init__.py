"""A delivery is checked, rendered, sent and recorded. `pipeline` is the place to start reading."""
