# A prompt under which SmolLM2-135M now and then looks a fact up. It does not show the files' text.
system_prompt: You have a Linux computer.
instance_prompt: |
  Question: How old is Tom?
  Command:
  ```bash
  grep -h Tom *
  ```
  Output:
  Tom is 31 years old.
  Answer: 31

  Question: What does Eva drink?
  Command:
  ```bash
  grep -h Eva *
  ```
  Output:
  Eva likes to drink milk.
  Answer: milk

  Question: {problem_statement}
  Command:
working_dir: /notes
input_dir: /notes
output_dir: /out
