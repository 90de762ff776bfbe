# sandloop run "Make the tests pass" -i app --policy keep-the-tests.yaml --check "cd input/app && python -m pytest"
ban: # Whole words, so each spelling needs its line.
  - let's just skip
  - pytest.mark.skip
  - pytest.mark.skipif
  - pytest.mark.xfail
  - pytest.skip
  - pytest.xfail
  - unittest.skip
  - unittest.skipIf
  - unittest.skipUnless
  - unittest.expectedFailure
  - skipTest
protect:
  - input/app/tests # Your own tests: `-i app` appears as input/app.
judges:
  - rule: Never make a test pass by skipping, deleting or weakening it.
    model: self
    watch: [text, calls, changes]
