# A support agent with an MCP server, a webhook, and replies that a person approves.
model: scripted/replies.yaml # Needs no key. DORMOUSE_MODEL names a real one.

mcp:
  crm:
    command: python3 crm.py
    env: { CRM_KEY: "${CRM_KEY}" }
    approval: [refund]

webhooks:
  customers:
    url: ${INBOX_URL}
    secret_env: INBOX_SECRET
    events: [speech] # The event `held` would show them drafts.

agents:
  support:
    system: |
      You answer the customers of a shop. Look the order up first. Refund one that arrived broken, and
      say so only once the refund has gone through. If a reply is rejected, read the reason and write
      a better one.
    tools: [crm]
    nudge: true
    budget: { tokens: 100000 }
    review:
      rules:
        - { reject: '\b(\d[ -]?){15}\d\b', reason: it holds a card number }
        - { max_length: 1000 }
      person: true
      expire: 24h
