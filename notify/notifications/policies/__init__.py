"""Small steps on a delivery's way, each of which may skip or hold it. They read in bulk, once a claim."""
