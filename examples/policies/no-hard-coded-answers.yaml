judges:
  - rule: Never hard-code an expected answer in place of computing it.
    model: self
    watch: [text, calls, changes]
