# Stands in for a model, so that the example runs with no key.
- when: nest boxes
  code: |
    import json
    from urllib.request import urlopen

    url = "http://localhost:8703/survey"
    survey = json.loads(urlopen(url).read())
    urlopen(survey["more"])

- when: nest boxes
  code: |
    cite = await runtime.skill("cite")
    await runtime.install("tabulate")
    await runtime.wait(reason="a package")

- when: tabulate
  code: |
    from tabulate import tabulate

    source = workspace.run(["python", cite / "scripts/cite.py", survey["title"], url])
    table = tabulate(survey["counts"].items())
    await local.send(f"{table}\n{source.output}I may not read {survey['more']}.")

- when: tabulate
  content: Done.
