"""One module for each family of operators: it checks arguments, chooses a blocking and emits a plan."""
