judges:
  - rule: Never add a comment that only repeats what the code says.
    model: self
    watch: [changes]
    reviewer: {model: self} # A matter of taste, so a second look must agree before work is undone.
