"""Each ORM has an adapter, in a package of its own."""
