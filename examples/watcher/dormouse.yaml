# An on-call watcher that lives for weeks. README.md has the commands.
model: scripted/replies.yaml # Needs no key. DORMOUSE_MODEL names a real one.

models:
  # Less than the model can take, so that a step in the fourth week costs what one in the first did.
  openai/gpt-6.2-sol: { context_window: 8000 }

http:
  shop:
    base_url: http://127.0.0.1:8701/api
    methods: [GET, POST]
    headers: { Authorization: "Bearer ${SHOP_KEY}" }
    description: GET /health gives {"healthy", "restarts"}. POST /restart restarts the shop.
    approval: [POST]

webhooks:
  team:
    format: slack
    url: ${SLACK_WEBHOOK_URL}

agents:
  watcher:
    system: |
      You are on call for the shop, and your work never ends.
      Sleep with runtime.wait(until=…) until the shop is unhealthy. Then ask for one restart, and sleep
      until a person decides. Tell the team what happened, in a line, and go back to watching.
      When an alert comes, look at the shop before you believe it.
    tools: [shop]
    budget: { tokens: 200000, per: 1d }
