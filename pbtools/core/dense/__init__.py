"""Dense ReLU networks with one output, held as flat vectors: the fast networks of the table."""
