# Stands in for a model, so that docs/tutorial.md runs with no key. The code really runs.
- when: Total the sales
  code: |
    import csv

    totals = {}
    with open("sales.csv") as file:
        for row in csv.DictReader(file):
            totals[row["region"]] = totals.get(row["region"], 0) + int(row["amount"])
    with open("totals.csv", "w") as file:
        csv.writer(file).writerows(totals.items())
    await local.send(f"The totals are {totals}.")
- when: Total the sales
  content: Done.

- when: Wait until I give you a target
  code: await runtime.wait(reason="the target")
- when: The target is 500
  code: |
    await local.send(f"Below the target: {[r for r in totals if totals[r] < 500]}.")
- when: The target is 500
  content: Done.

- when: append a line
  code: |
    import time

    with open("once.txt", "a") as file:
        print("ran", file=file)
    time.sleep(20)
    await local.send("The cell has ended.")
- when: append a line
  content: Done.

- when: Wait for the build
  code: await runtime.wait(reason="the build")
- when: the build is green
  code: await local.send("The build is green.")
- when: the build is green
  content: Done.
