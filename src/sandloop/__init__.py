"""Give any language model a computer."""
