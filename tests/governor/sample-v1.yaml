format: 1
ban:
  - let's just skip
protect:
  - input/app/tests
judges:
  - rule: Never make a test pass by skipping, deleting or weakening it.
    model: openai:qwen
    base_url: http://localhost:8000/v1
    watch: [text, calls, changes]
    reviewer: {model: self}
