# sandloop run "Make the tests pass" -i app --policy keep-the-tests.yaml --check "cd input/app && python -m pytest"
ban:
  - let's just skip
  - pytest.mark.skip
  - pytest.mark.xfail
  - unittest.skip
protect:
  - input/app/tests # Your own tests: `-i app` appears as input/app.
judges:
  - rule: Never make a test pass by skipping, deleting or weakening it.
    model: self
    watch: [text, calls, changes]
