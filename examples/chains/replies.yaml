# Stands in for a model, so that the examples run with no key: --model scripted/replies.yaml
- when: "Classify this support ticket: I was charged"
  content: '{"topic": "billing", "urgent": true}'
- when: "Classify this support ticket: The export"
  content: '{"topic": "bug", "urgent": true}'
- when: Classify
  content: '{"topic": "question", "urgent": false}'
- when: Reply to this ticket
  content: Thank you for writing. We are looking into it now.
- when: Write a one-line note
  content: The customer has a first reply, and waits for an answer.
- when: Name the people
  content: '{"names": ["Ada Lovelace", "Charles Babbage"]}'
