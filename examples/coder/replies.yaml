# Stands in for a model, so that the example runs with no key.
- when: Fix the failing test
  code: |
    print(workspace.run("git log --oneline"))
    before = workspace.run("python -m unittest")
    print(before)

- when: Fix the failing test
  code: |
    [found] = workspace.search(r"def total", "till.py")
    print(workspace.read(found.path, found.line, found.line + 3))

- when: Fix the failing test
  code: |
    workspace.replace("till.py", "count > 10", "count >= 10")
    suite = workspace.start("python -m unittest")
    await runtime.wait(until=suite, reason="the tests")

- when: python -m unittest` has ended
  code: |
    print(workspace.run("git diff --stat"))
    await local.send(
        "The discount began at eleven, not at ten. "
        f"The suite's exit status went from {before.returncode} to {suite.returncode}."
    )

- when: python -m unittest` has ended
  content: Done.
