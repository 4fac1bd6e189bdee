"""Each kind of affinity: built as a stage, embedded, and mapped back to the rows."""
