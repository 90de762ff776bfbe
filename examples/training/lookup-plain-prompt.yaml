# The same two examples for plain mode, where the files' text comes before the question.
system_prompt: Answer from the notes. Reply with "Answer:" and one word.
instance_prompt: |
  Tom is 31 years old.
  How old is Tom?
  Answer: 31

  Eva likes to drink milk.
  What does Eva drink?
  Answer: milk

  {problem_statement}
