# Stands in for a model, so that the example runs with no key.

# The analyst's three steps.
- when: Which region sold most
  code: |
    import csv

    with open("sales.csv") as file:
        rows = list(csv.DictReader(file))

    def report():
        totals = {}
        for row in rows:
            totals[row["region"]] = totals.get(row["region"], 0) + int(row["amount"])
        return {"best_region": max(totals, key=totals.get), "totals": totals}

    ids = {"type": "array", "items": {"type": "integer"}}
    check = await runtime.spawn(f"Check these rows: {rows}", agent="checker", result_schema=ids)
    await runtime.wait(reason="the checker")
- when: Your child agent
  code: |
    doubted = (await runtime.result(check)).output
    rows = [row for row in rows if int(row["id"]) not in doubted]
    headline = await runtime.chain("headline", figures=str(report()["totals"]))
    await runtime.wait(reason="the headline")
- when: Your child chain
  code: |
    with open("report.md", "w") as file:
        print(f"# {(await runtime.result(headline)).output}\n\nRows left out: {doubted}", file=file)
    await runtime.finish(report())

# The checker, the chain and the fork.
- when: Check these rows
  code: await runtime.finish([4])
- when: Write a headline
  content: The north leads
- when: Keep every row
  code: await runtime.finish(report())
